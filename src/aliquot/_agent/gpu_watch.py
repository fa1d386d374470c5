"""Surveys the GPUs, knowing what the prepared claims hold."""

import asyncio
import logging
from collections.abc import Callable

from aliquot._agent.allocation import Grant
from aliquot._agent.bookings import Bookings
from aliquot._agent.tenants import Tenants, is_marked
from aliquot._core.base import AliquotError
from aliquot._core.machine import Device
from aliquot._host.inventory import GpuInventory

log = logging.getLogger(__name__)


class GpuWatch:
    def __init__(self, inventory: GpuInventory, bookings: Bookings, tenants: Tenants) -> None:
        self._inventory = inventory
        self._bookings = bookings
        self._tenants = tenants
        # A claim that has just been released may still show in the driver's figures.
        self._recent: set[tuple[str, Grant]] = set()
        self._recent_marks: set[str] = set()

    def note(self) -> None:
        for booking in self._bookings.by_uid.values():
            self._recent.update((booking.uid, grant) for grant in booking.grants)
            self._recent_marks |= self._tenants.marks(booking)

    async def survey(self) -> None:
        await self._inventory.refresh_gpus(self._bookings.held_devices)
        self.note()
        grants, marks = [grant for _, grant in self._recent], self._recent_marks
        self._recent, self._recent_marks = set(), set()
        self._tenants.forget_all_but(self._bookings.by_uid)
        self.note()

        def granted_mib(device: Device) -> int:
            return sum(
                grant.share.memory_mib if grant.share else device.memory_mib or 1
                for grant in grants
                if device.id in grant.device_ids
            )

        self._inventory.measure(granted_mib, lambda pid: is_marked(pid, marks))

    async def run(self, on_change: Callable[[], None]) -> None:
        while True:
            await asyncio.sleep(self._inventory.settings.health.interval_s)
            try:
                await self.survey()
            except (AliquotError, OSError) as error:
                log.warning("Cannot survey the GPUs: %s", error)
            on_change()
