"""Chooses how an engine is to give a container its GPUs."""

from collections.abc import Sequence
from pathlib import Path

from aliquot._core.base import AliquotError
from aliquot._gpu import cdi
from aliquot._gpu.cdi_names import CdiNames
from aliquot._gpu.reading import Reading
from aliquot._host.engine.blueprint import Injection
from aliquot._host.engine.client import EngineInfo

INSTALL_TOOLKIT = (
    "Install the NVIDIA Container Toolkit, run `nvidia-ctk runtime configure --runtime=docker` "
    "and restart Docker."
)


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
    return Injection(cdi_names=CdiNames(directories, reading.driver_version).of(devices))


def uses_cdi(info: EngineInfo, directories: Sequence[Path]) -> bool:
    # The hook asks the driver each time, so unlike a spec it cannot be out of date.
    if not info.reads_cdi or info.has_nvidia_runtime:
        return False
    return info.is_podman or any(cdi.find_specs(directories))
