"""How much of a device is held by processes that Aliquot did not start."""

from collections.abc import Callable

import psutil

from aliquot._core.machine import MPS_SERVER_MIB
from aliquot._gpu.mps_control import is_mps_process
from aliquot._gpu.reading import Card, Slice


def _name(pid: int) -> str | None:
    try:
        return psutil.Process(pid).name() if pid else None
    except psutil.Error:
        return None


class Occupancy:
    def __init__(self) -> None:
        self._outsiders: dict[str, set[int]] = {}

    def has_outsiders(self, uuid: str) -> bool:
        return uuid in self._outsiders

    def outside_mib(
        self,
        device: Card | Slice,
        granted_mib: int,
        is_ours: Callable[[int], bool],
        *,
        expects_mps: bool = True,
    ) -> int:
        """`granted_mib` covers every grant that was live at some time since the last call."""
        uuid = device.uuid or ""
        known = self._outsiders.pop(uuid, set())

        def is_outsider(pid: int) -> bool:
            if (name := _name(pid)) is None:
                # Gone, or in another PID namespace: it may be ours, unless it was here before us.
                return pid in known or not granted_mib
            return not (expects_mps and is_mps_process(name)) and not is_ours(pid)

        outsiders = [process for process in device.processes if is_outsider(process.pid)]
        if outsiders:
            self._outsiders[uuid] = {process.pid for process in outsiders}
        listed_mib = sum(process.memory_mib or 0 for process in outsiders)
        # The device's own figure catches what the process list misses.
        return max(listed_mib, device.used_mib - granted_mib - MPS_SERVER_MIB)
