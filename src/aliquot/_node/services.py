"""Which units to stop, start and restart under a running systemd."""

import time
from collections.abc import Collection, Iterable
from functools import partial

from aliquot._app.state_directory import UNIT_STATE, StateDirectory
from aliquot._core.base import AliquotError, Frozen
from aliquot._node import places
from aliquot._node.systemd import Systemd
from aliquot._node.tree import Edit, Tree
from aliquot._node.undo import Undo

# A restart that is put off or cut short stays due, until a reboot clears these marks.
_MARKS = "/run/aliquot-node"
_READY_TIMEOUT_S = 90


class ServicePlan(Frozen, frozen=True):
    stale: tuple[str, ...] = ()  # their files differ from what they run with
    stop: tuple[str, ...] = ()  # before the cards change
    start: tuple[str, ...] = ()
    put_off: tuple[str, ...] = ()

    @property
    def steps(self) -> list[str]:
        return [
            *(f"stop {unit}" for unit in self.stop if unit not in self.start),
            *(f"{'restart' if unit in self.stop else 'start'} {unit}" for unit in self.start),
        ]


def _mark(unit: str) -> str:
    return f"{_MARKS}/{unit}.stale"


def stale_units(tree: Tree, edits: Iterable[Edit]) -> set[str]:
    paths = [edit.path for edit in edits]
    return {
        unit
        for unit in places.UNITS
        if tree.read(_mark(unit)) is not None
        or any(path.startswith(places.unit_file(unit)) for path in paths)
    }


def plan_services(
    *,
    wanted: Collection[str],
    active: Collection[str],
    stale: Collection[str],
    cards_change: bool,
    cards_are_disrupted: bool,
    mps_has_work: bool,
) -> ServicePlan:
    stop = {unit for unit in active if unit in stale or unit not in wanted}
    if cards_change:  # an owner holds the driver, and could hand out what is about to go
        stop |= set(places.OWNER_UNITS.values())
    if cards_are_disrupted:  # an idle MPS server holds its card
        stop.add(places.MPS_UNIT)
    # Stopping the daemon would kill its clients, and the layout's unit is for the next boot.
    spared = {places.MPS_UNIT} if mps_has_work else set()
    stop = stop.intersection(active) - spared - {places.LAYOUT_UNIT}.intersection(wanted)
    start = {unit for unit in wanted if unit in stop or unit not in active} - {places.LAYOUT_UNIT}
    return ServicePlan(
        stale=tuple(stale),
        stop=tuple(unit for unit in reversed(places.UNITS) if unit in stop),
        start=tuple(unit for unit in places.UNITS if unit in start),
        put_off=tuple(spared.intersection(stale, active)),
    )


def stop_units(plan: ServicePlan, systemd: Systemd, undo: Undo) -> None:
    for unit in plan.stop:
        systemd.do("stop", unit)
        undo.append(partial(systemd.do, "start", unit))


def stale_marks(plan: ServicePlan) -> dict[str, bytes]:
    return {_mark(unit): b"" for unit in plan.stale}


def start_units(plan: ServicePlan, systemd: Systemd, tree: Tree) -> None:
    """Tries them all, and then raises AliquotError if any failed."""
    if plan.stale:
        systemd.do("daemon-reload")
    for unit in set(plan.stale) - set(plan.put_off):
        tree.put(_mark(unit), None)
    failures = []
    for unit in plan.start:
        try:
            systemd.do("start", unit)
            if unit == places.SERVER_UNIT:
                _await_server(systemd)
        except AliquotError as error:
            failures.append(f"{error} See `journalctl -u {unit}`.")
    if failures:
        raise AliquotError(f"The node is set up, but a unit did not start. {' '.join(failures)}")


def _await_server(systemd: Systemd) -> None:
    deadline = time.monotonic() + _READY_TIMEOUT_S
    while not StateDirectory(UNIT_STATE).running_server():
        if not systemd.is_up(places.SERVER_UNIT):
            raise AliquotError("The server exited.")
        if time.monotonic() > deadline:
            raise AliquotError(f"The server is not ready after {_READY_TIMEOUT_S} s.")
        time.sleep(0.1)
