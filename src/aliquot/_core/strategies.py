"""A task's own preferences among instances. They come before the policy's."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection

from msgspec.structs import replace

from aliquot._core.attributes import attributes_of
from aliquot._core.ledger import Ledger
from aliquot._core.packing.stock import Build
from aliquot._core.spec import Placing, Strategy

Rank = Callable[[Ledger], tuple[int, ...]]


def ranking(placing: Placing, fleet: Collection[Ledger], seed: str) -> Rank:
    """The lowest rank is the best place for a new task, and the highest the first to lose one."""
    ranks = [_rank(strategy, placing.group, fleet, seed) for strategy in placing.strategies]
    return lambda ledger: tuple(rank(ledger) for rank in ranks)


def without_the_moot(placing: Placing, builds: Collection[Build]) -> Placing:
    """Spreading over an attribute that has one value everywhere prefers nothing."""

    def matters(strategy: Strategy) -> bool:
        if strategy.attribute is None:
            return True
        return len({dict(build.attributes).get(strategy.attribute) for build in builds}) > 1

    return replace(placing, strategies=tuple(filter(matters, placing.strategies)))


def _rank(
    strategy: Strategy, group: str, fleet: Collection[Ledger], seed: str
) -> Callable[[Ledger], int]:
    match strategy.kind:
        case "pack-cpu":
            return lambda ledger: ledger.free_cpu_units
        case "pack-memory":
            return lambda ledger: ledger.free_memory_mib
        case "random":
            return lambda ledger: _scramble(seed + ledger.instance.id)
    if (attribute := strategy.attribute) is None:
        return lambda ledger: ledger.groups[group]
    values = {
        one.instance.id: one.derived_from_instance(attributes_of).get(attribute) for one in fleet
    }
    counts = Counter[str | None]()
    for ledger in fleet:
        counts[values[ledger.instance.id]] += ledger.groups[group]
    return lambda ledger: counts[values.get(ledger.instance.id)]


def _scramble(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])
