"""Turns a task's request into grants on one instance, or into the reason why not."""

from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from aliquot._core import fit, gpu_fit
from aliquot._core.base import Frozen
from aliquot._core.ledger import Ledger
from aliquot._core.machine import Device
from aliquot._core.policy import Policy
from aliquot._core.records import Container, Refusal, Shortage
from aliquot._core.spec import AllGpus, Share, TaskSpec, WholeGpus

_NEARNESS = {shortage: rank for rank, shortage in enumerate(Shortage)}


class Placement(Frozen, frozen=True):
    instance_id: str
    containers: tuple[Container, ...]


def place(spec: TaskSpec, ledgers: Sequence[Ledger], policy: Policy) -> Placement | Refusal:
    """Place the task on one of `ledgers`, which must not be empty. Books nothing."""
    options: list[gpu_fit.Option] = []
    refusals: list[tuple[Refusal, Ledger]] = []
    for ledger in ledgers:
        found = fit.options(spec, ledger)
        if isinstance(found, Refusal):
            refusals.append((found, ledger))
        else:
            options += found
    if not options:
        return _nearest_miss(refusals)
    least = min(option.effort for option in options)
    chosen = policy.choose(spec, [option for option in options if option.effort == least])
    return Placement(chosen.ledger.instance.id, tuple(_deal(spec, chosen.devices)))


def _deal(spec: TaskSpec, devices: tuple[Device, ...]) -> Iterator[Container]:
    undealt = iter(devices)
    for container in spec.containers:
        match container.gpu:
            case Share() | AllGpus():
                yield _holding(container.name, devices)
            case WholeGpus(count):
                yield _holding(container.name, tuple(islice(undealt, count)))
            case None:
                yield Container(container.name)


def _holding(name: str, devices: tuple[Device, ...]) -> Container:
    seats = tuple(device.seat for device in devices if device.seat)
    ids = tuple(device.id for device in devices if device.has_uuid)
    return Container(name, ids, seats=seats if len(seats) == len(devices) else ())


def _nearest_miss(refusals: list[tuple[Refusal, Ledger]]) -> Refusal:
    shares = {refusal: gpu_fit.largest_free_share(ledger) for refusal, ledger in refusals}
    nearest = max(shares, key=lambda refusal: (_NEARNESS[refusal.shortage], shares[refusal][0]))
    roomiest, ledger = max(refusals, key=lambda miss: (shares[miss[0]][0], miss[0] is nearest))
    free_mib, device = shares[roomiest]
    owner = "" if roomiest is nearest else f" of {ledger.instance.machine.name}"
    where = f" on {device.label}{owner}" if device and free_mib else ""
    detail = f"{nearest.detail}. The largest share still free is {free_mib} MiB{where}."
    return replace(nearest, detail=detail)
