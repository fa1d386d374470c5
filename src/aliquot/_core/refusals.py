"""One reason for a task that fits nowhere: the nearest miss, and the largest share that is free."""

from collections.abc import Container, Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from msgspec.structs import replace

from aliquot._core import fit, gpu_fit
from aliquot._core.ledger import Ledger
from aliquot._core.machine import Device
from aliquot._core.packing.ask import Ask
from aliquot._core.records import Refusal
from aliquot._core.spec import TaskSpec

if TYPE_CHECKING:
    from aliquot._core.packing.table import Table


def _largest_share(ledger: Ledger) -> tuple[int, Device | None]:
    return ledger.derived(gpu_fit.largest_free_share)


def _nearness(miss: tuple[Refusal, Ledger]) -> tuple[int, int]:
    return miss[0].shortage.nearness, _largest_share(miss[1])[0]


def nearest_miss(misses: Iterable[tuple[Refusal, Ledger]]) -> tuple[Refusal, Ledger]:
    return max(misses, key=_nearness)


def _miss(spec: TaskSpec, ledger: Ledger, budget_mib: int | None) -> tuple[Refusal, Ledger]:
    refusal = fit.options_within(spec, ledger, budget_mib)
    assert isinstance(refusal, Refusal), "placement has passed over an instance with room"
    return refusal, ledger


def explain(spec: TaskSpec, ledgers: Sequence[Ledger], budget_mib: int | None) -> Refusal:
    nearest, its_ledger = nearest_miss(_miss(spec, one, budget_mib) for one in ledgers)
    roomiest = max(ledgers, key=lambda ledger: (_largest_share(ledger)[0], ledger is its_ledger))
    free_mib, device = _largest_share(roomiest)
    owner = "" if roomiest is its_ledger else f" of {roomiest.instance.machine.name}"
    where = f" on {device.label}{owner}" if device and free_mib else ""
    detail = f"{nearest.detail}. The largest share still free is {free_mib} MiB{where}."
    return replace(nearest, detail=detail)


def worth_naming(
    spec: TaskSpec, ask: Ask, table: "Table", others: Container[Ledger], budget_mib: int | None
) -> list[Ledger]:
    """The nearest miss and the roomiest instance in the table, leaving out the others."""
    from aliquot._core.packing import misses

    nearest, best = [], (-1, 0)
    for at_most, ledger in misses.nearest_first(table, ask):
        is_open = best < at_most and ledger not in others
        if is_open and best < (found := _nearness(_miss(spec, ledger, budget_mib))):
            nearest, best = [ledger], found
        if best >= at_most:
            break
    roomiest = (ledger for ledger in misses.roomiest_first(table) if ledger not in others)
    return list(dict.fromkeys([*nearest, *islice(roomiest, 1)]))
