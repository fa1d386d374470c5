"""Numbers as spreadsheets write them, with either decimal mark and with thousands set apart."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

_NUMBER_AND_UNIT = re.compile(
    r"\+?([.,]?[0-9](?:[0-9.,'\u2019]| (?=[0-9]))*)(?:[Ee]([-+]?0?[0-9]))? ?([A-Za-z]*)"
)
_TWO_READINGS = re.compile(r"[1-9][0-9]{0,2}([.,])[0-9]{3}")
_OTHER_MARK = {".": ",", ",": "."}
_WRITTEN_WITH = {
    mark: re.compile(
        rf"(?:[0-9]{{0,15}}|[1-9][0-9]{{0,2}}([{other} '\u2019])[0-9]{{3}}(?:\1[0-9]{{3}}){{0,3}})"
        rf"(?:[{mark}][0-9]{{1,20}})?"
    )
    for mark, other in _OTHER_MARK.items()
}


class CellError(ValueError):
    """What is wrong with a cell, as it would follow the cell's text, and the fix."""


class Notation(NamedTuple):
    """What a file gives away of how it writes numbers."""

    decimal_marks: frozenset[str]
    delimiter: str

    @classmethod
    def shown_by(cls, cells: Iterable[str], delimiter: str) -> "Notation":
        marks = set[str]()
        for cell in cells:
            if not cell.isdecimal() and (match := _NUMBER_AND_UNIT.fullmatch(cell)):
                fitting = _fitting_marks(match[1])
                marks.update(fitting if len(fitting) == 1 else ())
        return cls(frozenset(marks), delimiter)

    def amount(self, text: str, example: str, *, whole_if_bare: bool) -> tuple[Decimal, str]:
        """The number, and its unit in lower case."""
        if len(text) < 16 and text.isascii() and text.isdecimal():
            return Decimal(text), ""
        if re.match(r"[-\u2212] ?[0-9.,]|\([0-9.,]+\)$", text):
            raise CellError("is negative. Give 0 or more.")
        match = _NUMBER_AND_UNIT.fullmatch(text)
        if not match or not (marks := _fitting_marks(match[1])):
            raise CellError(f"cannot be read. Write it like {example}.")
        digits, exponent, unit = match[1], match[2], match[3].lower()
        mark = marks[0]
        if doubt := _TWO_READINGS.fullmatch(digits):
            is_whole = whole_if_bare and not unit
            mark = doubt[1] if exponent else self._decimal_mark(digits, doubt[1], is_whole=is_whole)
        number = Decimal(re.sub(rf"[^0-9{mark}]", "", digits).replace(mark, "."))
        return number * Decimal(10) ** int(exponent or 0), unit

    def _decimal_mark(self, digits: str, used: str, *, is_whole: bool) -> str:
        """For the likes of 1,024 and 1.024."""
        if len(self.decimal_marks) == 1:
            return next(iter(self.decimal_marks))
        if not self.decimal_marks:
            if self.delimiter == ",":  # as where a point is the decimal mark
                if used == ("," if is_whole else "."):
                    return "."
            elif is_whole and not digits.endswith("000"):
                return _OTHER_MARK[used]
        raise CellError(
            f"has two readings. Write {digits.replace(used, '')} for thousands, "
            f"or {digits}0 for decimals."
        )


def _fitting_marks(digits: str) -> list[str]:
    return [mark for mark, pattern in _WRITTEN_WITH.items() if pattern.fullmatch(digits)]
