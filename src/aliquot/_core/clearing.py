"""The search for room that a task would have once other tasks had left."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from aliquot._core import room
from aliquot._core.fleet import Fleet
from aliquot._core.ledger import Ledger
from aliquot._core.packing.ask import Ask, ask_of
from aliquot._core.packing.stock import stock_of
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
    leavers: dict[Ledger, list[Task]] = {}
    trials: dict[Ledger, Ledger] = {}
    for task in sorted((task for task in removable if task.instance_id in by_id), key=worth):
        ledger = by_id[task.instance_id]
        leavers.setdefault(ledger, []).append(task)
        if ledger in trials:
            trials[ledger].drop(task.id)
        elif ledger in changing or _may_suffice(ask, ledger, leavers[ledger]):
            trials[ledger] = room.as_it_will_be(ledger, holds)
            for leaver in leavers[ledger]:
                trials[ledger].drop(leaver.id)
        if ledger in trials and fits(trials[ledger]):
            return _spare_the_needless(Clearing(trials[ledger], leavers[ledger]), fits)
    return None


def _with_room(ask: Ask, ledgers: Collection[Ledger]) -> Iterator[Ledger]:
    """At least those where it fits now."""
    if isinstance(ledgers, Fleet) and ledgers.is_large:
        from aliquot._core.packing.openings import with_room

        return with_room(ledgers.table(), ask)
    return iter(ledgers)


def _may_suffice(ask: Ask, ledger: Ledger, leavers: list[Task]) -> bool:
    """Rules most instances out by arithmetic, since a copy of a ledger is slow to make."""
    stock = stock_of(ledger)
    gpus = sum(len(c.seats or c.device_ids) for task in leavers for c in task.containers)
    return (ask.gpus <= stock.idle_gpus + gpus or bool(ledger.machine.mig_cards)) and (
        ask.cpu_units <= stock.cpu_units + sum(task.spec.booked_cpu_units for task in leavers)
        and ask.memory_mib <= stock.memory_mib + sum(t.spec.booked_memory_mib for t in leavers)
    )


def _spare_the_needless(trial: Clearing, fits: Callable[[Ledger], bool]) -> Clearing:
    needed = []
    for task in reversed(trial.leavers):
        trial.ledger.update(task)
        if not fits(trial.ledger):
            trial.ledger.drop(task.id)
            needed.append(task)
    return Clearing(trial.ledger, needed)
