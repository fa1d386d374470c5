"""Chooses how an engine is to give a container its GPUs."""

import threading
from collections.abc import Sequence
from pathlib import Path

from aliquot._core.base import AliquotError
from aliquot._gpu import cdi
from aliquot._gpu.reading import Card, Reading, Slice
from aliquot._host.engine.blueprint import Injection
from aliquot._host.engine.client import EngineInfo

INSTALL_TOOLKIT = (
    "Install the NVIDIA Container Toolkit, run `nvidia-ctk runtime configure --runtime=docker` "
    "and restart Docker."
)


_generating = threading.Lock()


def choose_injection(
    info: EngineInfo, device_ids: tuple[str, ...], reading: Reading, directories: Sequence[Path]
) -> Injection:
    """Raises AliquotError where the container would start without its GPUs. May block."""
    devices = []
    for device_id in device_ids:
        if (device := reading.find(device_id)) is None:
            raise AliquotError(f"{device_id} is no longer there. Run `aliquot doctor`.")
        devices.append(device)
    if not uses_cdi(info, directories):
        return Injection(hook_ids=device_ids)
    specs, driver = list(cdi.find_specs(directories)), reading.driver_version
    slices = [device for device in devices if isinstance(device, Slice)]
    if not _describe(specs, slices, driver) and cdi.can_describe_slices():
        specs = _own_specs(slices, driver, directories)
    return Injection(cdi_names=tuple(_cdi_name(device, specs, driver) for device in devices))


def uses_cdi(info: EngineInfo, directories: Sequence[Path]) -> bool:
    # The hook asks the driver each time, so unlike a spec it cannot be out of date.
    if not info.reads_cdi or info.has_nvidia_runtime:
        return False
    return info.is_podman or any(cdi.find_specs(directories))


def _describe(specs: list[cdi.CdiSpec], slices: list[Slice], driver_version: str | None) -> bool:
    current = [spec for spec in specs if not spec.staleness(driver_version)]
    return all(any(spec.name_of(one) for spec in current) for one in slices)


def _own_specs(
    slices: list[Slice], driver_version: str | None, directories: Sequence[Path]
) -> list[cdi.CdiSpec]:
    with _generating:
        if not _describe(list(cdi.find_specs(directories, cdi.OWN_KIND)), slices, driver_version):
            cdi.describe_slices(directories[-1])
        return list(cdi.find_specs(directories, cdi.OWN_KIND))


def _cdi_name(device: Card | Slice, specs: list[cdi.CdiSpec], driver_version: str | None) -> str:
    for spec in specs:
        if name := spec.name_of(device):
            if staleness := spec.staleness(driver_version):
                raise AliquotError(f"{staleness}. {cdi.regenerate(spec.path)}")
            return name
    what = f"GPU {device.index}" if isinstance(device, Card) else f"the slice {device.uuid}"
    raise AliquotError(
        f"no CDI spec describes {what}, so the container would not get it. "
        f"Install the NVIDIA Container Toolkit. {cdi.regenerate()}"
    )
