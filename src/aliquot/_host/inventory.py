"""Keeps the description of this machine current."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable

import psutil
from msgspec.structs import replace

from aliquot._core.base import AliquotError
from aliquot._core.machine import Device, Machine, UserPolicy
from aliquot._gpu import info_file, mps_setup
from aliquot._gpu.mps_pool import MpsPool
from aliquot._gpu.nvml import Nvml
from aliquot._gpu.occupancy import Occupancy
from aliquot._gpu.reading import Reading
from aliquot._gpu.survey import Survey, simulated_reading
from aliquot._host.engine.client import EngineInfo, Engines
from aliquot._host.files import write_durably
from aliquot._host.plain import cgroups
from aliquot._host.presence import RIVAL, Presence
from aliquot._host.processor import architecture
from aliquot._host.settings import HostSettings

log = logging.getLogger(__name__)


async def take_survey(settings: HostSettings, nvml: Nvml, earlier: Survey | None = None) -> Survey:
    simulated = bool(settings.simulated)
    reading = simulated_reading(settings.simulated, "host") if simulated else await nvml.read()
    if earlier and (not reading.cards or (earlier.setup.program and earlier.setup.is_enabled)):
        setup = earlier.setup  # running daemons never change hands
    else:
        setup = await asyncio.to_thread(mps_setup.resolve, settings.mps, simulated=simulated)
    return Survey(reading, setup, simulated)


class Inventory:
    def __init__(self, settings: HostSettings, mps: MpsPool, engines: Engines) -> None:
        self._settings = settings
        self._mps = mps
        self._engines = engines
        self._nvml = Nvml()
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
        survey = await take_survey(self._settings, self._nvml, self._survey)
        if survey.verdict.can_share:
            offered = [device.id for device in survey.devices if device.is_shareable]
            await self._mps.cover(survey.setup, offered)
        self._survey = survey
        if (summary := _summary(survey)) != self._logged_summary:
            self._logged_summary = summary
            for line in summary:
                log.info("%s", line)
        if survey.devices and not survey.simulated:
            was_alone, self._is_alone = self._is_alone, self._presence.claim()
            if was_alone and not self._is_alone:
                log.warning("%s Stop one of them.", RIVAL)
        self._save_info()

    def measure(self, granted_mib: Callable[[Device], int], is_ours: Callable[[int], bool]) -> None:
        self._outside_mib = {
            card.uuid: self._occupancy.outside_mib(card, granted_mib(device), is_ours)
            for card, device in zip(self.survey.reading.cards, self.survey.devices, strict=True)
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
        return Machine(
            name=socket.gethostname(),
            cpu_units=1024 * (os.cpu_count() or 1),
            memory_mib=psutil.virtual_memory().total // 2**20,
            architecture=architecture(),
            devices=tuple(map(self._with_current_state, survey.devices)),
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
        daemon = self._mps.daemon(device.id)
        return replace(
            device,
            outside_mib=self._outside_mib.get(device.id, 0),
            sharing_fault=daemon.fault if daemon else None,
        )


def _summary(survey: Survey) -> list[str]:
    lines = [
        f"Found {device.label}: {device.model}, {device.memory_mib or 'unknown'} MiB"
        + (f", not offered: {device.withheld}." if device.withheld else ".")
        for device in survey.devices
    ]
    if survey.reading.fault and survey.devices:
        lines.append(f"{survey.reading.fault}.")
    unmet = survey.verdict.unmet
    lines += [f"GPU sharing is off ({c.name}): {c.problem}. {c.fix}" for c in unmet]
    return lines if unmet else [*lines, f"GPU sharing is on (MPS mode: {survey.setup.mode})."]
