"""The search for room that a task would have once other tasks had left."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from math import inf
from typing import Any, NamedTuple

from aliquot._core import room
from aliquot._core.fleet import table_of
from aliquot._core.ledger import Ledger, grants_of
from aliquot._core.machine import Seat
from aliquot._core.packing.ask import Ask, ask_of
from aliquot._core.records import Task
from aliquot._core.room import Hold
from aliquot._core.spec import TaskSpec


class Clearing(NamedTuple):
    ledger: Ledger  # as it will be without them
    leavers: list[Task]


def find_clearing(
    spec: TaskSpec,
    ledgers: Collection[Ledger],
    holds: Sequence[Hold],
    removable: Iterable[Task],
    worth: Callable[[Task], Any],
    budget_mib: int | None = None,
) -> Clearing | None:
    """Where the task fits once some tasks have left: those of least worth, and none needlessly."""

    def fits(ledger: Ledger) -> bool:
        return room.fits(spec, ledger, budget_mib)

    ask, held = ask_of(spec), {hold.task.instance_id for hold in holds}
    changing = {one for one in ledgers if one.has_stopping_tasks or one.instance.id in held}
    hopeful = changing.union(_with_room(ask, ledgers))
    for ledger in filter(hopeful.__contains__, ledgers):
        if fits(future := room.as_it_will_be(ledger, holds) if ledger in changing else ledger):
            return Clearing(future, [])
    by_id: dict[str | None, Ledger] = {ledger.instance.id: ledger for ledger in ledgers}
    tallies: dict[Ledger, _Tally] = {}
    trials: dict[Ledger, Ledger] = {}
    for task in sorted((task for task in removable if task.instance_id in by_id), key=worth):
        ledger = by_id[task.instance_id]
        tally = tallies[ledger] = tallies.get(ledger) or _Tally(ask, ledger)
        tally.add(task)
        if ledger in trials:
            trials[ledger].drop(task.id)
        elif ledger in changing or tally.may_suffice():
            trials[ledger] = room.as_it_will_be(ledger, holds)
            for leaver in tally.leavers:
                trials[ledger].drop(leaver.id)
        if ledger in trials and fits(trials[ledger]):
            return _spare_the_needless(Clearing(trials[ledger], tally.leavers), fits)
    return None


def _with_room(ask: Ask, ledgers: Collection[Ledger]) -> Iterator[Ledger]:
    """At least those where it fits now."""
    if table := table_of(ledgers):
        from aliquot._core.packing.openings import with_room

        return with_room(table, ask)
    return iter(ledgers)


class _Tally:
    """Rules most instances out by arithmetic, since a copy of a ledger is slow to make."""

    def __init__(self, ask: Ask, ledger: Ledger) -> None:
        self.leavers: list[Task] = []
        self._ask, self._ledger = ask, ledger
        self._cpu_units, self._memory_mib = ledger.free_cpu_units, ledger.free_memory_mib
        self._left = ledger.derived(_left_of_devices).copy()

    def add(self, task: Task) -> None:
        self.leavers.append(task)
        self._cpu_units += task.spec.booked_cpu_units
        self._memory_mib += task.spec.booked_memory_mib
        for place, grant in grants_of(task):
            if place in self._left:
                grants, mib = self._left[place]
                self._left[place] = (
                    grants - 1,
                    mib + (grant.share.memory_mib if grant.share else inf),
                )

    def may_suffice(self) -> bool:
        ask, left = self._ask, self._left.values()
        if ask.cpu_units > self._cpu_units or ask.memory_mib > self._memory_mib:
            return False
        if self._ledger.machine.mig_cards:
            return True
        if ask.share_mib:
            return any(mib >= ask.share_mib for _, mib in left)
        return ask.gpus <= sum(not grants for grants, _ in left)


def _left_of_devices(ledger: Ledger) -> dict[str | Seat, tuple[int, float]]:
    """For each, how many grants it has and how much memory remains."""
    return {d.id: (len(ledger.grants(d)), ledger.remaining_mib(d)) for d in ledger.machine.devices}


def _spare_the_needless(trial: Clearing, fits: Callable[[Ledger], bool]) -> Clearing:
    needed = []
    for task in reversed(trial.leavers):
        trial.ledger.update(task)
        if not fits(trial.ledger):
            trial.ledger.drop(task.id)
            needed.append(task)
    return Clearing(trial.ledger, needed)
