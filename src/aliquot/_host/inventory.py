"""Keeps the description of this machine current."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable, Iterable

import psutil
from msgspec.structs import replace

from aliquot._core.base import AliquotError
from aliquot._core.machine import Device, Machine, Seat, UserPolicy
from aliquot._gpu import info_file, mps_setup
from aliquot._gpu.mps_pool import MpsPool
from aliquot._gpu.nvml import Nvml
from aliquot._gpu.occupancy import Occupancy
from aliquot._gpu.reading import Driver, Reading
from aliquot._gpu.simulation import SimulatedDriver
from aliquot._gpu.survey import Survey
from aliquot._host.claims import Claims
from aliquot._host.engine.client import EngineInfo, Engines
from aliquot._host.files import write_durably
from aliquot._host.plain import cgroups
from aliquot._host.presence import RIVAL, Presence
from aliquot._host.processor import architecture
from aliquot._host.settings import HostSettings
from aliquot._host.slicer import Slicer

log = logging.getLogger(__name__)

_IDLE_SLICE_MIB = 128  # the driver counts a little of even an idle slice as used


def open_driver(settings: HostSettings, cut_earlier: Iterable[Seat] = ()) -> Driver:
    simulation = settings.simulation
    return SimulatedDriver(simulation, cut_earlier) if simulation.models else Nvml()


async def take_survey(
    settings: HostSettings, reading: Reading, earlier: Survey | None = None
) -> Survey:
    simulated = bool(settings.simulation.models)
    if earlier and (not reading.cards or (earlier.setup.program and earlier.setup.is_enabled)):
        setup = earlier.setup  # running daemons never change hands
    else:
        setup = await asyncio.to_thread(mps_setup.resolve, settings.mps, simulated=simulated)
    return Survey(reading, setup, simulated, settings.mig_strategy)


class Inventory:
    def __init__(self, settings: HostSettings, mps: MpsPool, engines: Engines) -> None:
        self._settings = settings
        self._mps = mps
        self._engines = engines
        claims = Claims(settings.state_directory)
        self.slicer = Slicer(open_driver(settings, claims.seats), claims)
        self._occupancy = Occupancy()
        self._survey: Survey | None = None
        self._outside_mib: dict[str, int] = {}
        self._engine: EngineInfo | None = None
        self._engine_absence: str | None = None
        self._saved_info = b""
        self._logged_summary: list[str] = []
        self._presence = Presence()
        self._is_alone = True
        self.cgroups = cgroups.find()

    @property
    def survey(self) -> Survey:
        assert self._survey, "refresh comes first"
        return self._survey

    def reading(self) -> Reading:
        return self.survey.reading

    async def refresh_gpus(self) -> None:
        earlier = self._survey.devices if self._survey else ()
        await self._mps.release_slices([device.id for device in earlier if device.slice])
        survey = await take_survey(self._settings, await self.slicer.read(), self._survey)
        survey = replace(survey, own_seats=self.slicer.own_seats)
        if survey.verdict.can_share:
            await self._mps.cover(survey.setup, survey.devices)
        self._survey = survey
        summary = _summary(survey)
        for line in summary:
            if line not in self._logged_summary:
                log.info("%s", line)
        self._logged_summary = summary
        if survey.reading.cards and not survey.simulated:
            was_alone, self._is_alone = self._is_alone, self._presence.claim()
            if was_alone and not self._is_alone:
                log.warning("%s Stop one of them.", RIVAL)
        self._save_info()

    def measure(self, granted_mib: Callable[[Device], int], is_ours: Callable[[int], bool]) -> None:
        self._outside_mib = {
            device.id: self._occupancy.outside_mib(
                found,
                granted_mib(device),
                is_ours,
                expects_mps=not device.slice or self._mps.daemon(device.id) is not None,
            )
            for device in self.survey.devices
            if (found := self.survey.reading.find(device.id))
        }

    def _save_info(self) -> None:
        if (info := info_file.render(self.survey)) != self._saved_info:
            try:
                write_durably(self._settings.state_directory / info_file.FILE_NAME, info)
                self._saved_info = info
            except OSError as error:
                log.warning("Cannot write %s: %s", info_file.FILE_NAME, error)

    async def refresh_engine(self) -> None:
        before = (self._engine, self._engine_absence)
        try:
            self._engine, self._engine_absence = await self._engines.connect(), None
        except AliquotError as error:
            self._engine_absence = str(error)
        if before == (self._engine, self._engine_absence):
            return
        if self._engine_absence:
            log.info("Only the image `host` can run, since %s.", self._engine_absence)
        elif self._engine:
            log.info("Containers run on %s.", self._engine.name)

    def user_policy(self) -> UserPolicy:
        return self._mps.user_policy(rootless_engine=bool(self._engine and self._engine.rootless))

    def machine(self) -> Machine:
        survey, engine = self.survey, self._engine
        offer = survey.offer
        return Machine(
            name=socket.gethostname(),
            cpu_units=1024 * (os.cpu_count() or 1),
            memory_mib=psutil.virtual_memory().total // 2**20,
            architecture=architecture(),
            devices=tuple(map(self._with_current_state, offer.devices)),
            mig_cards=tuple(
                replace(card, cut_fault=self.slicer.fault(card.id)) for card in offer.mig_cards
            ),
            mig_strategy=survey.strategy,
            sharing_blockers=tuple(condition.problem for condition in survey.verdict.unmet),
            users=self.user_policy(),
            driver_version=survey.reading.driver_version,
            driver_fault=survey.reading.fault,
            engine_version=engine.name if engine else None,
            engine_absence=self._engine_absence,
            engine_lost=bool(engine and self._engine_absence),
            limits_plain_processes=self.cgroups is not None,
        )

    def _with_current_state(self, device: Device) -> Device:
        daemon, outside_mib = self._mps.daemon(device.id), self._outside_mib.get(device.id, 0)
        used_outside = self._occupancy.has_outsiders(device.id) or outside_mib > _IDLE_SLICE_MIB
        return replace(
            device,
            slice=device.slice and replace(device.slice, used_outside=used_outside),
            outside_mib=outside_mib,
            sharing_fault=daemon.fault if daemon else None,
        )


def _summary(survey: Survey) -> list[str]:
    offer = survey.offer
    lines = [
        f"Found {card.label}: {card.model}, in MIG mode (MIG strategy: {survey.strategy})."
        for card in offer.mig_cards
    ]
    lines += [
        f"Found {device.label}: {device.model}, {device.memory_mib or 'unknown'} MiB"
        + (f", not offered: {device.withheld}." if device.withheld else ".")
        for device in offer.devices
        if not (device.slice and device.slice.on_demand)
    ]
    lines += [f"{card.label}: {card.problem}." for card in offer.mig_cards if card.problem]
    lines += [f"{device.label}: {device.remark}." for device in offer.devices if device.remark]
    if survey.reading.fault and survey.reading.cards:
        lines.append(f"{survey.reading.fault}.")
    unmet = survey.verdict.unmet
    lines += [f"GPU sharing is off ({c.name}): {c.problem}. {c.fix}" for c in unmet]
    return lines if unmet else [*lines, f"GPU sharing is on (MPS mode: {survey.setup.mode})."]
