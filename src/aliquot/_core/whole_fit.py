"""Which whole GPUs and slices of an instance a task can have, or what stands in the way."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from aliquot._core import slicing
from aliquot._core.geometry import tally
from aliquot._core.ledger import Ledger
from aliquot._core.machine import Device
from aliquot._core.option import Option, options_to_cut
from aliquot._core.slice_obstacles import why_no_slices
from aliquot._core.spec import AllGpus, TaskSpec, WholeGpus

SMALL_HOLDER_MIB = 2048  # a desktop session fits in this and does not block a dedicated grant


def whole_options(spec: TaskSpec, ledger: Ledger) -> list[Option] | str:
    gpus = _whole_gpus(spec, ledger)
    if isinstance(gpus, str):
        return gpus
    if not (wanted := spec.slice_counts):
        return [Option(ledger, tuple(gpus))]
    machine = ledger.machine
    idle = [d for d in machine.devices if d.profile in wanted and not not_idle(ledger, d)]
    if not gpus and wanted.total() == 1 and (found := _one_slice(ledger, min(wanted), idle)):
        return found
    slices = slicing.choose(ledger, wanted, idle)
    if slices is None:
        reasons = (f"{c.label} {why_no_slices(ledger, c, wanted)}" for c in machine.mig_cards)
        needs = ", ".join(f"{count} x {name}" for name, count in wanted.items())
        have = f"only {tally(d.profile or '' for d in idle)} is idle; " if idle else ""
        return f"needs {needs}, but {have}{'; '.join(reasons)}"
    cuts = any(device not in idle for device in slices)
    return [Option(ledger, tuple(_in_container_order(spec, [*gpus, *slices])), cuts)]


def _one_slice(ledger: Ledger, profile: str, idle: list[Device]) -> list[Option]:
    """Every way to have it, since the policy can weigh them all."""
    cuts = (d for card in slicing.unlike_cards(ledger) for d in slicing.cuts(ledger, card, profile))
    fixed = [Option(ledger, (d,)) for d in idle if not slicing.is_open_room(ledger, d)]
    return fixed + options_to_cut(ledger, cuts)


def _in_container_order(spec: TaskSpec, devices: list[Device]) -> Iterator[Device]:
    by_profile: defaultdict[str | None, list[Device]] = defaultdict(list)
    for device in devices:
        by_profile[device.profile].append(device)
    undealt = {profile: iter(alike) for profile, alike in by_profile.items()}
    for gpu in (container.gpu for container in spec.containers):
        if isinstance(gpu, WholeGpus):
            yield from islice(undealt[gpu.profile], gpu.count)


def _whole_gpus(spec: TaskSpec, ledger: Ledger) -> list[Device] | str:
    """For the requests that name no profile. Under `single` a slice counts as a GPU."""
    requests = [c.gpu for c in spec.containers]
    needed = sum(gpu.count for gpu in requests if isinstance(gpu, WholeGpus) and not gpu.profile)
    wants_all = any(isinstance(gpu, AllGpus) for gpu in requests)
    if not (needed or wants_all):
        return []
    machine = ledger.machine
    is_mixed = machine.mig_strategy == "mixed"
    devices = [device for device in machine.devices if not (is_mixed and device.slice)]
    if wants_all:
        needed = max(1, sum(not (device.withheld or device.sickness) for device in devices))
    obstacles = [(device, not_idle(ledger, device)) for device in devices]
    idle = sorted((d for d, obstacle in obstacles if not obstacle), key=lambda d: d.memory_mib or 0)
    if len(idle) >= needed:
        return idle[:needed]
    wanted = f"needs {needed} whole GPU{'s' if needed > 1 else ''}"
    busy = [f"{device.label} {obstacle}" for device, obstacle in obstacles if obstacle]
    for card in machine.mig_cards:
        if is_mixed:
            busy.append(f"{card.label} is in MIG mode, so ask for a slice of it by its profile")
        elif not machine.slices_of(card):
            busy.append(f"{card.label} is unavailable ({card.problem})")
    if not devices:
        return f"{wanted}, but {'; '.join(busy) or machine.driver_fault or 'the instance has none'}"
    return "; ".join([f"{wanted}, but {len(idle)} of {len(devices)} are idle", *busy])


def not_idle(ledger: Ledger, device: Device) -> str | None:
    if fault := device.why_unavailable:
        return f"is unavailable ({fault})"
    if (mode := ledger.mode(device)) != "idle":
        return f"is {mode}"
    if device.slice and device.slice.used_outside:
        return "is in use by other processes"
    if device.outside_mib > SMALL_HOLDER_MIB:
        return f"has {device.outside_mib} MiB held by other processes"
    return None


def is_idle(ledger: Ledger, device: Device) -> bool:
    return not (ledger.grants(device) or not_idle(ledger, device))
