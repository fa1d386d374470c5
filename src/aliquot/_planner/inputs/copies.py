"""Turns rows with a count into that many records, each with a name of its own."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import replace

from aliquot._planner.inputs import amounts
from aliquot._planner.inputs.table import Table
from aliquot._planner.inputs.wording import listed
from aliquot._planner.records import Job, Node

T = TypeVar("T", Job, Node)


def multiplied(table: Table, records: Sequence[T], at_most: int) -> list[T]:
    """There is a record for each of the table's rows."""
    copies: list[T] = []
    left_out = []
    for row, record in zip(table.rows, records, strict=True):
        count = table.value(row, "count", amounts.whole)
        count = 1 if count is None else count
        if len(copies) + count > at_most:
            problem = f"this makes {len(copies) + count} in all, and a plan takes {at_most}."
            raise table.fault(row, "count", problem, "Plan for a part, and scale the result.")
        if not count:
            left_out.append(str(row.number))
        copies += [record] * count
    if not copies:
        raise table.fault(table.rows[0], "count", "every count is 0.", "Give one of 1 or more.")
    if left_out:
        table.note(f"rows that are left out for a count of 0: {listed(left_out)}.")
    return named_apart(copies)


def named_apart(records: Sequence[T]) -> list[T]:
    """Those that have one name become name-1, name-2 and so on."""
    uses = Counter(record.name for record in records)
    numbers = defaultdict[str, "itertools.count[int]"](lambda: itertools.count(1))

    def renamed(record: T) -> T:
        names = (f"{record.name}-{number}" for number in numbers[record.name])
        return replace(record, name=next(name for name in names if name not in uses))

    return [record if uses[record.name] == 1 else renamed(record) for record in records]
