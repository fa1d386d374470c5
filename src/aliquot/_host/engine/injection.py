"""Chooses how an engine is to give a container its GPUs."""

from collections.abc import Iterable
from pathlib import Path

from aliquot._core.base import AliquotError
from aliquot._gpu import cdi
from aliquot._gpu.reading import Card, Reading
from aliquot._host.engine.blueprint import Injection
from aliquot._host.engine.client import EngineInfo

INSTALL_TOOLKIT = (
    "Install the NVIDIA Container Toolkit, run `nvidia-ctk runtime configure --runtime=docker` "
    "and restart Docker."
)


def choose_injection(
    info: EngineInfo, device_ids: tuple[str, ...], reading: Reading, directories: Iterable[Path]
) -> Injection:
    """Raises AliquotError where the container would start without its GPUs."""
    cards = {card.uuid: card for card in reading.cards}
    if gone := set(device_ids) - cards.keys():
        raise AliquotError(f"{gone.pop()} is no longer there. Run `aliquot doctor`.")
    by_hook = Injection(hook_ids=device_ids)
    # The hook asks the driver each time, so unlike a spec it cannot be out of date.
    if not info.reads_cdi or info.has_nvidia_runtime:
        return by_hook
    specs = list(cdi.find_specs(directories))
    if not specs and not info.is_podman:
        return by_hook
    names = (_cdi_name(cards[i], specs, reading.driver_version) for i in device_ids)
    return Injection(cdi_names=tuple(names))


def _cdi_name(card: Card, specs: list[cdi.CdiSpec], driver_version: str | None) -> str:
    for spec in specs:
        if name := spec.name_of(card):
            if staleness := spec.staleness(driver_version):
                raise AliquotError(f"{staleness}. {cdi.regenerate(spec.path)}")
            return name
    raise AliquotError(
        f"no CDI spec describes GPU {card.index}, so the container would not get it. "
        f"Install the NVIDIA Container Toolkit. {cdi.regenerate()}"
    )
