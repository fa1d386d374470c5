"""When a table's tasks start, and how long they run."""

import re
from datetime import UTC, datetime

from aliquot._planner.inputs.headers import squashed
from aliquot._planner.inputs.numbers import CellError, Notation
from aliquot._planner.inputs.table import Row, Table
from aliquot._planner.inputs.wording import quoted

UNITS_S = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
}
_MOMENTS = ("start", "scheduled_time", "end")
_SERIAL_DATES = range(42005, 51136)  # 2015 to 2039, in days since 1900
_LONGEST_S = 10**10
_EXAMPLE = "5400, 90m or 1:30:00"
_CLOCK = re.compile(r"([0-9]{1,6}):([0-5][0-9]):([0-5][0-9](?:[.,][0-9]{1,9})?)")
_DATE = re.compile(
    r"(?P<a>[0-9]{1,4})(?P<mark>[-/.])(?P<b>[0-9]{1,2})(?P=mark)(?P<c>[0-9]{4}|[0-9]{1,2})"
    r"(?:(?:T|,? )(?P<hour>[0-9]{1,2})(?P<rest>:[0-9:.,]+)"
    r" ?(?P<half>[AP]M)? ?(?P<zone>Z|UTC|[-+][0-9:]+)?)?"
)
_WRITE_ISO = "Write it like 2026-01-31 14:30:00."

Moment = float | datetime


def seconds(text: str, heading_unit: str, notation: Notation) -> float:
    if re.fullmatch(r"[0-9]+:[0-9]{2}", text):
        raise CellError(f"may be hours or minutes. Write {text}:00 or 0:{text:0>5}.")
    total_s = 0.0
    parts = re.split(r"(?<=[A-Za-z]),? ?(?=[0-9])", text)  # as in 1h30m, or 2 days 1:30:00
    for part in parts:
        if clock := _CLOCK.fullmatch(part):
            total_s += int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
            continue
        number, unit = notation.amount(part, _EXAMPLE, whole_if_bare=False)
        if unit not in UNITS_S and (unit or len(parts) > 1):
            raise CellError(f"cannot be read. Write it like {_EXAMPLE}.")
        total_s += float(number * UNITS_S[unit or heading_unit or "s"])
    if total_s > _LONGEST_S:
        raise CellError("is over 300 years. Check its unit.")
    return total_s


class Timetable:
    """Dates count from the earliest start."""

    def __init__(self, table: Table) -> None:
        self._table = table
        cells = (table.text(row, key) for key in _MOMENTS for row in table.rows)
        dates = [date for cell in cells if "/" in cell and (date := _DATE.fullmatch(cell.upper()))]
        self._day_first = any(12 < int(date["a"]) <= 31 for date in dates)
        self._month_first = any(len(date["a"]) < 4 and int(date["b"]) > 12 for date in dates)
        self._first: tuple[Row, Moment] | None = None
        self._origin_s = 0.0
        starts = [self._at(row, "start") for row in table.rows]
        if self._first and isinstance(self._first[1], datetime):
            self._origin_s = min(start for start in starts if start is not None)
        elif self._first and not table.columns["start"].unit:
            self._refuse_serial_dates([start for start in starts if start is not None])

    def _refuse_serial_dates(self, starts: list[float]) -> None:
        table, row = self._table, self._table.rows[0]
        if squashed(table.columns["start"].heading) == "creationtime":
            return  # openb's is in seconds
        are_bare = all(re.fullmatch("[0-9., ]+", table.text(r, "start")) for r in table.rows)
        if are_bare and all(int(start) in _SERIAL_DATES for start in starts):
            problem = "the starts may be seconds, or a spreadsheet's numbers for dates."
            fix = "Format them as dates, or call the column 'start (s)' or 'start (days)'."
            raise table.fault(row, "start", problem, fix)

    def of(self, row: Row) -> tuple[float | None, float | None]:
        """The row's start and duration."""
        table = self._table
        start_s, began_s, end_s = (self._at(row, key) for key in _MOMENTS)
        duration_s = table.value(row, "duration", seconds)
        if start_s is None:
            if duration_s is not None or end_s is not None:
                key = "end" if duration_s is None else "duration"
                fix = "Give every row a start (0 will do), or remove this column."
                raise table.fault(row, key, "the task ends, but has no start.", fix)
            if self._first:
                problem = f"there is no start, though row {self._first[0].number} has one."
                raise table.fault(row, "start", problem, "Give every row a start, or none.")
            return None, None
        if end_s is not None:
            ran_s = end_s - (start_s if began_s is None else began_s)
            if ran_s < 0:
                raise table.fault(row, "end", "the task ends before it starts.", "Correct one.")
            if duration_s is not None and abs(duration_s - ran_s) >= 1:
                problem = f"the start and the end are {ran_s:g} s apart, not {duration_s:g} s."
                raise table.fault(row, "duration", problem, "Give a duration or an end.")
            duration_s = ran_s
        return start_s, duration_s

    def _at(self, row: Row, key: str) -> float | None:
        if (moment := self._table.value(row, key, self._moment)) is None:
            return None
        first_row, first = self._first = self._first or (row, moment)
        if _sort(moment) != _sort(first):
            problem = (
                f"{quoted(self._table.text(row, key))} is {_sort(moment)}, "
                f"but row {first_row.number} has {_sort(first)}."
            )
            raise self._table.fault(row, key, problem, "Write them all in one way.")
        if isinstance(moment, datetime):
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - self._origin_s
        return moment

    def _moment(self, text: str, heading_unit: str, notation: Notation) -> Moment:
        if not (date := _DATE.fullmatch(text.upper())):
            try:
                return seconds(text, heading_unit, notation)
            except CellError as error:
                raise CellError(str(error).replace(_EXAMPLE, "90m or 2026-01-31 14:30")) from None
        year, month, day = self._ordered(date)
        hour = int(date["hour"] or 0)
        if date["half"] and hour <= 12:
            hour = hour % 12 + (12 if date["half"] == "PM" else 0)
        zone = (date["zone"] or "").replace("UTC", "Z")
        try:
            return datetime.fromisoformat(
                f"{year}-{month:0>2}-{day:0>2}T{hour:02}{date['rest'] or ''}{zone}"
            )
        except ValueError:
            raise CellError(f"is not a date and time that exists. {_WRITE_ISO}") from None

    def _ordered(self, date: re.Match[str]) -> tuple[str, str, str]:
        a, b, c = date["a"], date["b"], date["c"]
        if len(a) == 4:
            return a, b, c
        if len(c) == 4 and (date["mark"] == "." or self._day_first > self._month_first):
            return c, b, a
        if len(c) == 4 and self._month_first > self._day_first:
            return c, a, b
        raise CellError(f"does not show which is the day and which the month. {_WRITE_ISO}")


def _sort(moment: Moment) -> str:
    if not isinstance(moment, datetime):
        return "a time from the beginning"
    return f"a date {'with' if moment.tzinfo else 'without'} a time zone"
