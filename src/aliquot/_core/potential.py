"""What an instance could hold if it were empty, active and well."""

from collections.abc import Collection

from msgspec.structs import replace

from aliquot._core import constraints, fit
from aliquot._core.ledger import Ledger
from aliquot._core.machine import Device
from aliquot._core.records import Refusal
from aliquot._core.refusals import nearest_miss
from aliquot._core.spec import Placing, TaskSpec


def at_its_best(ledger: Ledger) -> Ledger:
    machine = ledger.instance.machine
    machine = replace(
        machine,
        devices=tuple(map(_unburdened, machine.devices)),
        mig_cards=tuple(replace(card, sickness=None) for card in machine.mig_cards),
        engine_absence=None if machine.engine_lost else machine.engine_absence,
    )
    return Ledger(replace(ledger.instance, machine=machine, status="active"))


def _unburdened(device: Device) -> Device:
    part = device.slice and replace(device.slice, used_outside=False)
    return replace(device, outside_mib=0, sickness=None, sharing_fault=None, slice=part)


def least_gpu_mib(spec: TaskSpec, ledgers: Collection[Ledger]) -> int | Refusal:
    """The least GPU memory that the task could ever run with, or why it never could."""
    spec, sizes = lasting_needs(spec), list[int]()
    takes_whole_gpus = not spec.sharers and any(container.gpu for container in spec.containers)
    refusals = []
    for ledger in map(at_its_best, ledgers):
        if isinstance(found := fit.options(spec, ledger), Refusal):
            refusals.append((found, ledger))
            continue
        sizes += (option.gpu_mib(spec) for option in found)
        if not takes_whole_gpus:
            break
    if sizes:
        return min(sizes)
    nearest, _ = nearest_miss(refusals)
    return replace(nearest, detail=f"no instance could hold it even when empty: {nearest.detail}.")


def lasting_needs(spec: TaskSpec) -> TaskSpec:
    """Without the constraints that depend on other tasks."""
    expressions = tuple(filter(constraints.is_lasting, spec.placing.expressions))
    return replace(spec, placing=Placing(expressions))
