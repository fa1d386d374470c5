"""Counts, cores and sizes in cells. A cell's own unit comes before that of its heading."""

import math
from decimal import Decimal

from aliquot._ecs import quantities
from aliquot._planner.inputs.numbers import CellError, Notation
from aliquot._planner.inputs.table import Table

SIZE_UNITS = [prefix + ending for prefix in "kmgt" for ending in ("b", "ib", "i")]
MILLI_PER_CPU_UNIT: dict[str, int | Decimal] = {
    **dict.fromkeys(["core", "cores", "vcpu", "vcpus", "cpu", "cpus"], 1000),
    **dict.fromkeys(["m", "milli", "millis", "millicores"], 1),
    "units": Decimal(1000) / 1024,  # as ECS counts
}
_MAX_CORES = 1_000_000
_LARGEST_LIKELY_GIB = {"gpu_memory": 288, "memory": 512}


def whole(text: str, _unit: str, notation: Notation) -> int:
    number, unit = notation.amount(text, "2", whole_if_bare=True)
    if unit or number != int(number):
        raise CellError("is not a whole number. Write it like 2.")
    return int(number)


def gpus(text: str, _unit: str, notation: Notation) -> Decimal:
    """Whole cards, or a part of one."""
    example = "2; the name of a card goes in the column model"
    number, unit = notation.amount(text, example, whole_if_bare=False)
    if unit or (number > 1 and number != int(number)):
        raise CellError("is not a number of GPUs. Give a whole number, or a part of one GPU.")
    return number


def cpu_milli(text: str, heading_unit: str, notation: Notation) -> int:
    usual = MILLI_PER_CPU_UNIT[heading_unit or "cores"]
    number, unit = notation.amount(text, "2, 0.5 or 500m", whole_if_bare=usual <= 1)
    if unit and unit not in MILLI_PER_CPU_UNIT:
        raise CellError("has an unknown unit. Write it like 2, 0.5 or 500m.")
    milli = number * MILLI_PER_CPU_UNIT.get(unit, usual)
    if milli > _MAX_CORES * 1000:
        raise CellError(f"is over {_MAX_CORES} cores. Check its unit.")
    return rounded_up(milli)


def rounded_up(number: Decimal) -> int:
    """But not for the error in a float, as in 0.30000000000000004."""
    return math.ceil(round(number, 6))


def size_mib(text: str, heading_unit: str, notation: Notation) -> int:
    in_mib = heading_unit[:1] in ("", "m")
    number, unit = notation.amount(text, "4 GiB or 4096", whole_if_bare=in_mib)
    unit = unit or heading_unit
    if not unit and number != int(number):
        raise CellError(f"is not a whole number of MiB. Add its unit, as in {number} GiB.")
    if (size := quantities.size_mib(f"{number:.9f}{unit or 'm'}")) is None:
        raise CellError("is too large or has an unknown unit. Write it like 4 GiB or 4096.")
    return size


def note_doubtful_sizes(table: Table) -> None:
    """A column of small bare numbers was probably meant in GiB."""
    for key, limit in _LARGEST_LIKELY_GIB.items():
        if not (column := table.columns.get(key)) or column.unit:
            continue
        bare = (row for row in table.rows if table.text(row, key)[-1:].isdecimal())
        if 0 < max((table.value(row, key, size_mib) or 0 for row in bare), default=0) <= limit:
            table.note(
                f"the bare numbers under {column.heading!r} are read as MiB. "
                f"If they are GiB, call the column '{column.heading} (GiB)'."
            )
