"""Keeps the node's ResourceSlice true, with as few writes as will do."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec.structs import replace

from aliquot._agent.resource_slice import devices_of, slice_name, slice_of
from aliquot._core.machine import Device
from aliquot._kube.client import Client, KubeError, decode, pause_s
from aliquot._kube.contract import DRIVER, REPORT_ANNOTATION, RESOURCE_API, NodeReport
from aliquot._kube.mirror import Mirror
from aliquot._kube.objects import CORE_API, Meta, Object, Shape

log = logging.getLogger(__name__)

_SLICES = f"{RESOURCE_API}/resourceslices"
_OUTSIDE_INTERVAL_S = 30  # each write wakes the scheduler's waiting Pods, and every watcher
_REFUSED_PAUSE_S = 10
_GATE_OFF = "the API server's feature gate DRAConsumableCapacity is off"


class _Owner(Shape, frozen=True):
    uid: str


class _Meta(Meta, frozen=True):
    owner_references: tuple[_Owner, ...] = ()


class _Pool(Shape, frozen=True):
    generation: int = 0
    resource_slice_count: int = 0


class _Spec(Shape, frozen=True):
    pool: _Pool
    devices: list[dict[str, Any]] | None = None


class _Slice(Object, frozen=True):
    metadata: _Meta
    spec: _Spec

    @property
    def content(self) -> object:
        meta = self.metadata
        return meta.annotations.get(REPORT_ANNOTATION), meta.owner_references, self.spec

    def says(self, report: NodeReport) -> bool:
        return (
            self.metadata.annotations.get(REPORT_ANNOTATION) == msgspec.json.encode(report).decode()
            and (self.spec.devices or []) == devices_of(report.machine)
            and self.spec.pool.resource_slice_count == 1
            and bool(self.metadata.owner_references)
        )


@dataclass(frozen=True)
class _Published:
    report: NodeReport
    stored: _Slice  # the API server may have dropped or added fields


class Publisher:
    def __init__(self, client: Client, node_name: str, report: Callable[[], NodeReport]) -> None:
        self._client = client
        self._node_name = node_name
        self._report = report
        self._due = asyncio.Event()
        self._published: _Published | None = None
        self._gate_is_off = False
        self._outsiders_due_s = 0.0
        self._selector = f"spec.nodeName={node_name},spec.driver={DRIVER}"
        self._mirror = Mirror(
            client, _SLICES, _Slice, lambda *_: self.wake(), fieldSelector=self._selector
        )

    def wake(self) -> None:
        self._due.set()

    async def run(self) -> None:
        await self._insist()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._mirror.run())
            while True:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_OUTSIDE_INTERVAL_S):
                        await self._due.wait()
                self._due.clear()
                if not self._is_current(list(self._mirror.objects.values())):
                    await self._insist()

    async def _insist(self) -> None:
        failures, logged = 0, ""
        while True:
            try:
                # The watch may lag behind the last write.
                found, _ = await self._client.items(_SLICES, _Slice, fieldSelector=self._selector)
                return await self._publish(found)
            except KubeError as error:
                failures += 1
                is_race = error.status in (404, 409) and failures < 3
                if not is_race and logged != str(error):
                    logged = str(error)
                    log.warning("Cannot publish the GPUs: %s. Still trying.", error)
                is_refused = error.status in (401, 403, 422) and failures > 5
                await asyncio.sleep(_REFUSED_PAUSE_S * is_refused + pause_s(failures, error))

    def _wanted(self) -> NodeReport:
        report = self._report()
        if not self._gate_is_off:
            return report
        blockers = (*report.machine.sharing_blockers, _GATE_OFF)
        return replace(report, machine=replace(report.machine, sharing_blockers=blockers))

    def _is_current(self, found: list[_Slice]) -> bool:
        last, report = self._published, self._wanted()
        if last is None or [one.content for one in found] != [last.stored.content]:
            return False
        if time.monotonic() < self._outsiders_due_s:
            return _without_outsiders(report) == _without_outsiders(last.report)
        return report == last.report

    async def _publish(self, found: list[_Slice]) -> None:
        name = slice_name(self._node_name)
        for stray in (one for one in found if one.name != name):
            await self._client.delete(f"{_SLICES}/{stray.name}")
        found = [one for one in found if one.name == name]
        if self._is_current(found):
            return
        report, present = self._wanted(), found[0] if found else None
        stored = present if present and present.says(report) else await self._write(report, present)
        if self._published is None:
            log.info("Published %d device(s) as %s.", len(report.machine.devices), name)
        elif _outsiders(self._published.report) != _outsiders(report):
            self._outsiders_due_s = time.monotonic() + _OUTSIDE_INTERVAL_S
        self._published = _Published(report, stored)
        self._notice_gate(stored)

    async def _write(self, report: NodeReport, present: _Slice | None) -> _Slice:
        node = await self._client.get(f"{CORE_API}/nodes/{self._node_name}", Object)
        if node is None:
            raise KubeError(
                f"there is no Node {self._node_name}; start its kubelet, or correct --node-name"
            )
        if present is None:
            body = slice_of(self._node_name, node.metadata.uid, report)
            return decode(await self._client.create(_SLICES, body), _Slice)
        has_changed = (present.spec.devices or []) != devices_of(report.machine)
        generation = present.spec.pool.generation + has_changed
        body = slice_of(self._node_name, node.metadata.uid, report, generation)
        body["metadata"]["resourceVersion"] = present.metadata.resource_version
        return decode(await self._client.patch(f"{_SLICES}/{present.name}", body), _Slice)

    def _notice_gate(self, stored: _Slice) -> None:
        devices = stored.spec.devices
        is_off = bool(devices and not any(one.get("allowMultipleAllocations") for one in devices))
        if is_off != self._gate_is_off:
            self._gate_is_off = is_off
            self.wake()
            if is_off:
                log.warning(
                    "GPU sharing is off, since %s. Turn it on, and restart the agent.", _GATE_OFF
                )


def _outsiders(report: NodeReport) -> list[object]:
    return [(device.outside_mib, device.outsiders) for device in report.machine.devices]


def _undisturbed(device: Device) -> Device:
    part = device.slice and replace(device.slice, used_outside=False)
    return replace(device, outside_mib=0, outsiders=(), slice=part)


def _without_outsiders(report: NodeReport) -> NodeReport:
    devices = tuple(map(_undisturbed, report.machine.devices))
    return replace(report, machine=replace(report.machine, devices=devices))
