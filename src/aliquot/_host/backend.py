"""The Backend for this machine."""

import asyncio
import logging
import uuid
from collections.abc import AsyncIterator, Collection
from functools import partial

from aliquot._core.base import AliquotError
from aliquot._core.ledger import Grant, grants_of
from aliquot._core.machine import Device, Machine, Seat
from aliquot._core.records import Task
from aliquot._gpu.mps_pool import MpsPool
from aliquot._host.engine.client import Engines
from aliquot._host.files import write_durably
from aliquot._host.inventory import Inventory
from aliquot._host.rig import Host, Rig
from aliquot._host.settings import HostSettings
from aliquot._host.slicer import offered_seats
from aliquot._host.task_runner import run_task
from aliquot._host.waiting import TaskFeed
from aliquot._ports.backend import Observer, Output

log = logging.getLogger(__name__)

_SURVEY_INTERVAL_S = 2
_ENGINE_INTERVAL_S = 5
_TIDYING_TIMEOUT_S = 30


class HostBackend:
    def __init__(self, settings: HostSettings) -> None:
        self._machine_changed = asyncio.Event()
        mps = MpsPool(settings.state_directory, self._machine_changed.set, self._shared_devices)
        engines = Engines(settings.engine)
        self._host = Host(settings, Inventory(settings, mps, engines), mps, engines)
        self._instance_id = _instance_id(settings)
        self._feeds: dict[str, TaskFeed] = {}
        self._rigs: dict[str, Rig] = {}
        self._arrivals: asyncio.Queue[TaskFeed] = asyncio.Queue()
        # A task that has just ended may still show in the driver's figures.
        self._recent_grants: set[tuple[str | Seat, Grant]] = set()
        self._surveying = asyncio.Lock()  # a card is not read and cut at once

    async def discover(self) -> dict[str, Machine]:
        inventory = self._host.inventory
        await asyncio.gather(self._survey(), inventory.refresh_engine())
        if inventory.survey.offer.mig_cards:
            await self._survey()  # which first ends the slice daemons that an earlier server left
        if inventory.cgroups is None:
            log.info(
                "Plain processes are not held to their CPU and memory: no cgroups are in reach."
            )
        return {self._instance_id: inventory.machine()}

    def sync(self, task: Task) -> None:
        self._recent_grants.update(grants_of(task))
        if feed := self._feeds.get(task.id):
            feed.update(task)
        elif not task.is_finished:
            self._feeds[task.id] = TaskFeed(task)
            self._arrivals.put_nowait(self._feeds[task.id])

    async def run(self, observer: Observer) -> None:
        try:
            await self._work(observer)
        finally:
            await self._remove_spare_slices()

    async def _remove_spare_slices(self) -> None:
        """Once the server is gone, nobody could tell them from the operator's."""
        slicer = self._host.inventory.slicer
        try:
            if slicer.own_seats:
                async with asyncio.timeout(_TIDYING_TIMEOUT_S):
                    await slicer.remove_spares(self._granted_places())
        except (AliquotError, OSError) as error:  # a timeout is an OSError
            log.warning("Some spare slices are left: %s", str(error) or "the driver is slow.")

    async def _work(self, observer: Observer) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._host.mps.run())
            group.create_task(self._watch_gpus())
            group.create_task(self._watch_engine())
            group.create_task(self._report_machine(observer))
            while True:
                group.create_task(self._run_task(await self._arrivals.get(), observer))

    async def _run_task(self, feed: TaskFeed, observer: Observer) -> None:
        task_id = feed.task.id
        self._rigs[task_id] = Rig(self._host, feed.task)
        await run_task(self._rigs[task_id], feed, observer, partial(self._provide, observer))
        del self._feeds[task_id], self._rigs[task_id]

    async def _provide(self, observer: Observer, seats: Collection[Seat]) -> dict[Seat, str]:
        inventory = self._host.inventory
        async with self._surveying:
            if not set(seats) <= offered_seats(inventory.survey).keys():
                await self._survey()
                try:
                    await inventory.slicer.cut(inventory.survey, seats, self._granted_places())
                finally:
                    await self._survey()
                    # Now, so that no slice that has gone is on offer once the task's grants end.
                    await observer.machine_changed(self._instance_id, inventory.machine())
            return offered_seats(inventory.survey)

    def _live_grants(self) -> set[tuple[str | Seat, Grant]]:
        return {grant for feed in self._feeds.values() for grant in grants_of(feed.task)}

    def _granted_places(self) -> set[str | Seat]:
        return {place for place, _ in self._live_grants()}

    def _shared_devices(self) -> set[str]:
        shared = (place for place, grant in self._live_grants() if grant.share)
        return {place for place in shared if isinstance(place, str)}

    async def _survey(self) -> None:
        await self._host.inventory.refresh_gpus()
        grants, self._recent_grants = self._recent_grants, self._live_grants()

        def granted_mib(device: Device) -> int:
            return sum(
                grant.share.memory_mib if grant.share else device.memory_mib or 1
                for place, grant in grants
                if place == device.id
            )

        def is_ours(pid: int) -> bool:
            if self._feeds and not self._rigs:
                return True  # adopted tasks have yet to be found
            return any(w.owns(pid) for rig in self._rigs.values() for w in rig.workloads.values())

        self._host.inventory.measure(granted_mib, is_ours)

    async def _watch_gpus(self) -> None:
        while True:
            await asyncio.sleep(_SURVEY_INTERVAL_S)
            try:
                async with self._surveying:
                    await self._survey()
            except (AliquotError, OSError) as error:
                log.warning("Cannot survey the GPUs: %s", error)
                continue
            self._machine_changed.set()

    async def _watch_engine(self) -> None:
        while True:
            await asyncio.sleep(_ENGINE_INTERVAL_S)
            await self._host.inventory.refresh_engine()
            self._machine_changed.set()

    async def _report_machine(self, observer: Observer) -> None:
        while True:
            await self._machine_changed.wait()
            self._machine_changed.clear()
            await observer.machine_changed(self._instance_id, self._host.inventory.machine())

    def logs(self, task: Task, container: str, *, follow: bool) -> AsyncIterator[Output]:
        return Rig(self._host, task).workloads[container].logs(follow=follow)

    async def remove(self, task: Task) -> None:
        await Rig(self._host, task).remove()


def _instance_id(settings: HostSettings) -> str:
    path = settings.state_directory / "instance-id"
    if not path.exists():
        write_durably(path, uuid.uuid4().hex.encode())
    return path.read_text().strip()
