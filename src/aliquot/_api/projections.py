"""From records to views."""

from aliquot._api import views
from aliquot._control.state import State
from aliquot._core import lifecycle, slicing
from aliquot._core.ledger import Ledger
from aliquot._core.machine import Device, Machine, MigCard, Slice
from aliquot._core.records import Container, Task
from aliquot._core.spec import ContainerSpec, Share


def instance_view(ledger: Ledger) -> views.InstanceView:
    instance, machine = ledger.instance, ledger.machine
    gpus = [_mig_card_view(ledger, card) for card in machine.mig_cards]
    gpus += [_gpu_view(ledger, device) for device in machine.devices]
    return views.InstanceView(
        id=instance.id,
        name=machine.name,
        cluster=instance.cluster,
        status=instance.status.upper(),
        dry_run=machine.dry_run,
        sharing_blockers=list(machine.sharing_blockers),
        limits_plain_processes=machine.limits_plain_processes,
        mig_strategy=machine.mig_strategy,
        gpus=sorted(gpus, key=lambda gpu: gpu.index),
    )


def _mig_card_view(ledger: Ledger, card: MigCard) -> views.GpuView:
    return views.GpuView(
        id=card.id,
        instance=ledger.instance.machine.name,
        index=card.index,
        model=card.model,
        simulated=card.simulated,
        mode="mig",
        total_mib=None,
        free_mib=0,
        outside_mib=0,
        problem=card.problem or card.cut_fault,
        grants=[],
        mig=views.MigView(
            slots=(card.geometry.slots or None) if card.geometry else None,
            profiles=card.geometry.names if card.geometry else [],
            can_cut=[profile.name for profile in slicing.cuttable(ledger, card)],
        ),
    )


def _slice_view(ledger: Ledger, device: Device, part: Slice) -> views.SliceView:
    geometry = next(c.geometry for c in ledger.machine.mig_cards if c.id == part.card_id)
    profile = geometry.profile(part.profile) if geometry else None
    return views.SliceView(
        card_id=part.card_id,
        profile=part.profile,
        start=part.start,
        size=(profile.size or None) if profile else None,
        on_demand=part.on_demand,
        planned=part.planned and not device.withheld,
        gone=part.planned and bool(device.withheld),
    )


def _gpu_view(ledger: Ledger, device: Device) -> views.GpuView:
    return views.GpuView(
        id=device.id,
        instance=ledger.instance.machine.name,
        index=device.index,
        model=device.model,
        simulated=device.simulated,
        mode=ledger.mode(device),
        total_mib=device.memory_mib,
        free_mib=0 if device.withheld else ledger.free_mib(device),
        outside_mib=device.outside_mib,
        problem=device.why_no_shares or device.remark,
        grants=[
            views.GrantView(
                task_id=grant.task_id,
                family=ledger.tasks[grant.task_id].family,
                container=grant.container.name,
                memory_mib=grant.share.memory_mib if grant.share else None,
                compute_percent=grant.share.compute_percent if grant.share else None,
            )
            for grant in ledger.grants(device)
        ],
        slice=_slice_view(ledger, device, device.slice) if device.slice else None,
    )


def task_view(task: Task, state: State) -> views.TaskView:
    machine = state.ledgers[task.instance_id].instance.machine
    return views.TaskView(
        id=task.id,
        cluster=task.cluster,
        family=task.family,
        revision=task.revision,
        status="STOPPING" if task.stop and not task.is_finished else task.phase.upper(),
        version=task.version,
        created_at=task.created_at,
        stopped_at=task.stopped_at,
        stopped_reason=task.stop.reason if task.stop else None,
        exit_code=lifecycle.exit_code(task),
        containers=[
            _container_view(spec, container, machine)
            for spec, container in zip(task.spec.containers, task.containers, strict=True)
        ],
    )


def _labels(container: Container, machine: Machine) -> list[str]:
    """A seat names its slice even before it is cut, and after it has been merged away."""
    if container.seats:
        cards = {card.id: card.label for card in machine.mig_cards}
        return [f"{cards.get(s.card_id, s.card_id)} slice {s.position}" for s in container.seats]
    labels = {d.id: d.label for d in machine.devices if d.id in container.device_ids}
    return [labels.get(device_id, device_id) for device_id in container.device_ids]


def _container_view(
    spec: ContainerSpec, container: Container, machine: Machine
) -> views.ContainerView:
    return views.ContainerView(
        name=spec.name,
        image=spec.image,
        status=container.phase.upper(),
        health=container.health.upper(),
        gpu_ids=list(container.device_ids),
        gpus=_labels(container, machine),
        share_mib=spec.gpu.memory_mib if isinstance(spec.gpu, Share) else None,
        ports=[
            views.PortView(b.container_port, b.host_port, b.transport) for b in container.bindings
        ],
        exit_code=container.exit_code,
        reason=container.reason,
    )
