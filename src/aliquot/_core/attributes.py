"""An instance's attributes: those that follow from its machine, and those that users set."""

from aliquot._core.catalogue import MODELS
from aliquot._core.machine import Device, Machine, MigCard
from aliquot._core.records import Instance

SHARING_CAPABILITY = "ecs.capability.gpu-sharing-mps"
GPU_MODEL = "aliquot.gpu-model"
ZONE = "ecs.availability-zone"
ARCHITECTURE = "ecs.cpu-architecture"
OS_TYPE = "ecs.os-type"
_SHORT_NAMES = {model.name: short for short, model in MODELS.items()}


def attributes_of(instance: Instance) -> dict[str, str | None]:
    machine = instance.machine
    attributes: dict[str, str | None] = {
        OS_TYPE: "linux",
        ARCHITECTURE: machine.architecture.replace("aarch64", "arm64"),
    }
    if len(models := {gpu.model for gpu in _gpus(machine)}) == 1:
        model = models.pop()
        attributes[GPU_MODEL] = _SHORT_NAMES.get(model, model)
    attributes.update(machine.node.attributes if machine.node else ())
    attributes.update(instance.attributes)
    if machine.can_share:
        attributes[SHARING_CAPABILITY] = None
    if machine.mig_cards:
        attributes["aliquot.mig-strategy"] = machine.mig_strategy
    if any(gpu.simulated for gpu in _gpus(machine)):
        attributes["aliquot.simulated"] = "true"
    if machine.dry_run:
        attributes["aliquot.dry-run"] = "true"
    return attributes


def _gpus(machine: Machine) -> list[Device | MigCard]:
    return [*machine.devices, *machine.mig_cards]
