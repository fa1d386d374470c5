"""Short ways to write the core's records."""

from aliquot._core.catalogue import MODELS
from aliquot._core.ledger import Ledger
from aliquot._core.machine import Device, Machine, Seat
from aliquot._core.packing.priced import Priced
from aliquot._core.placement import place
from aliquot._core.records import Container, Instance, Task
from aliquot._core.refusals import explain
from aliquot._core.spec import ContainerSpec, TaskSpec
from aliquot._gpu.offer import Terms, make_offer
from aliquot._gpu.reading import Card, Mig, Slice


def card(index=0, memory_mib=10_000, **fields):
    return Device(f"gpu-{index}", index, "card", memory_mib, **fields)


def instance(*cards, name="one", status="active", **fields):
    machine = Machine(name, **{"cpu_units": 4096, "memory_mib": 8192, **fields}, devices=cards)
    return Instance(name, "default", machine, 0.0, status)


def ledger(*cards, **fields):
    return Ledger(instance(*cards, **fields))


def mig_ledger(*layouts, model="A100-40GB", strategy="mixed", own=False, whole=(), **fields):
    """A card in MIG mode for each layout, which maps starts to profiles."""
    geometry = MODELS[model].geometry
    cards, seats = [], []
    for index, layout in enumerate(layouts):
        slices = tuple(Slice(f"mig-{index}-{at}", name, at) for at, name in layout.items())
        cards.append(Card(f"gpu-{index}", index, model, 1, mig=Mig(True, True, geometry, slices)))
        seats += [Seat(f"gpu-{index}", one.position) for one in slices if own]
    offer = make_offer(cards, Terms(strategy), seats)
    devices = (*offer.devices, *whole)
    return ledger(*devices, mig_cards=offer.mig_cards, mig_strategy=strategy, **fields)


def member(name="main", *, image="image", **fields):
    return ContainerSpec(name, image, **fields)


def asking(*gpus, **fields):
    """A task with one container for each GPU request."""
    return TaskSpec(tuple(member(f"c{n}", gpu=gpu, **fields) for n, gpu in enumerate(gpus)))


def task(spec, task_id="task", instance_id="one", containers=None, **fields):
    containers = containers or tuple(Container(c.name) for c in spec.containers)
    return Task(task_id, "default", instance_id, "family", 1, spec, containers, 0.0, "", **fields)


def book(spec, *ledgers, task_id=None, policy=None):
    """Place a task and enter it in its ledger. Returns the task, or the refusal."""
    placement = place(spec, ledgers, policy or Priced())
    if placement is None:
        return explain(spec, ledgers)
    (chosen,) = (one for one in ledgers if one.instance.id == placement.instance_id)
    task_id = task_id or f"task-{len(chosen.tasks)}"
    placed = task(spec, task_id, placement.instance_id, placement.containers)
    chosen.update(placed)
    return placed
