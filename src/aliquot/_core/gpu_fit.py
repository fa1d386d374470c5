"""Which of an instance's devices can take a task, or what stands in the way on each."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from aliquot._core import slicing
from aliquot._core.geometry import tally
from aliquot._core.ledger import Ledger
from aliquot._core.machine import Device, MigCard
from aliquot._core.slice_obstacles import why_no_slices
from aliquot._core.spec import AllGpus, TaskSpec, WholeGpus
from aliquot._core.users import client_user

SMALL_HOLDER_MIB = 2048  # a desktop session fits in this and does not block a dedicated grant


class Option(NamedTuple):
    """One way to place a task. Whole devices are in the order of its containers."""

    ledger: Ledger
    devices: tuple[Device, ...]
    cuts: bool = False  # it needs a slice that is neither there nor granted already

    @property
    def may_fail(self) -> bool:
        """Whether it cuts a card where that has just failed. Any other option goes first."""
        if not self.cuts:
            return False
        failing = {card.index for card in self.ledger.machine.mig_cards if card.cut_fault}
        return any(device.index in failing for device in self.devices)

    def gpu_mib(self, spec: TaskSpec) -> int:
        """The GPU memory that the task would hold."""
        return spec.share_mib or sum(device.memory_mib or 0 for device in self.devices)


def device_obstacle(spec: TaskSpec, ledger: Ledger, device: Device) -> str | None:
    """Why this one device is of no use to a task that asks for GPUs."""
    if spec.sharers:
        if spec.share_profile not in (None, device.profile):
            return f"is not a {spec.share_profile} slice"
        return _no_share(spec, ledger, device)
    requests = [container.gpu for container in spec.containers if container.gpu]
    wanted = {gpu.profile if isinstance(gpu, WholeGpus) else None for gpu in requests}
    if (device.profile if ledger.machine.mig_strategy == "mixed" else None) not in wanted:
        return f"is not {' or '.join(f'a {p} slice' if p else 'a whole GPU' for p in wanted)}"
    return _not_idle(ledger, device)


def card_obstacle(spec: TaskSpec, ledger: Ledger, card: MigCard) -> str | None:
    """Why no new slice of this card is of use to a task that asks for GPUs."""
    if spec.sharers:
        cut = _cuts_for_share(spec, ledger, card)
        return cut if isinstance(cut, str) else None
    if not (wanted := spec.slice_counts):
        return "is in MIG mode"
    if any(profile.name in wanted for profile in slicing.cuttable(ledger, card)):
        return None
    return why_no_slices(ledger, card, wanted)


def share_options(spec: TaskSpec, ledger: Ledger) -> list[Option] | str:
    machine, profile = ledger.machine, spec.share_profile
    share_mib = spec.share_mib
    suitable = [device for device in machine.devices if profile in (None, device.profile)]
    found = [
        Option(ledger, (device,))
        for device in suitable
        if ledger.free_mib(device) >= share_mib
        and not (_no_share(spec, ledger, device) or slicing.is_open_room(ledger, device))
    ]
    cuts = {card: _cuts_for_share(spec, ledger, card) for card in slicing.unlike_cards(ledger)}
    found += _cutting(ledger, (d for cut in cuts.values() if isinstance(cut, list) for d in cut))
    if found:
        return found
    reasons = [f"{device.label} {_no_share(spec, ledger, device)}" for device in suitable]
    for card in slicing.fullest_first(ledger):
        if profile or not (card.uncuttable and machine.slices_of(card)):
            reasons.append(f"{card.label} {cuts.get(card) or _cuts_for_share(spec, ledger, card)}")
    where = f"in one {profile} slice" if profile else "on one GPU"
    return f"needs {share_mib} MiB {where}, but {'; '.join(reasons)}"


def _cutting(ledger: Ledger, slices: Iterable[Device]) -> list[Option]:
    """Those that are there already come first, and so win a tie."""
    options = [Option(ledger, (d,), cuts=bool(d.slice and d.slice.planned)) for d in slices]
    return sorted(options, key=lambda option: option.cuts)


def _cuts_for_share(spec: TaskSpec, ledger: Ledger, card: MigCard) -> list[Device] | str:
    """Each place for the smallest slice that holds the share."""
    wanted = spec.share_profile
    if card.geometry is None or card.uncuttable or (wanted and wanted not in card.geometry.names):
        return why_no_slices(ledger, card, Counter([wanted] if wanted else []))
    profiles = [p for p in card.geometry.profiles if (p.name == wanted if wanted else p.is_plain)]
    profiles.sort(key=lambda profile: (profile.size, profile.compute))
    too_small, obstacle, smallest = "", None, None
    for name in (profile.name for profile in profiles):
        if obstacle := _no_share(spec, ledger, card.device(None, name, None)):
            too_small = name
            continue
        smallest = smallest or name
        if cuts := [d for d in slicing.cuts(ledger, card, name) if not _no_share(spec, ledger, d)]:
            return cuts
    if smallest:
        return why_no_slices(ledger, card, Counter([smallest]))
    return f"cannot hold it: a new {too_small} slice {obstacle}"


def is_idle(ledger: Ledger, device: Device) -> bool:
    return not (ledger.grants(device) or _not_idle(ledger, device))


def takes_shares(ledger: Ledger, device: Device) -> bool:
    return not _closed_to_sharers(ledger, device, 1)


def largest_free_share(ledger: Ledger) -> tuple[int, Device | None]:
    machine = ledger.machine
    if not machine.can_share or ledger.instance.status != "active":
        return 0, None
    devices = list(machine.devices)
    for card in machine.mig_cards:
        if profiles := slicing.cuttable(ledger, card):
            largest = max(profiles, key=lambda profile: profile.memory_mib)
            devices.append(card.device(None, largest.name, None))
    open_devices = [d for d in devices if takes_shares(ledger, d)]
    device = max(open_devices, key=ledger.free_mib, default=None)
    return (ledger.free_mib(device), device) if device else (0, None)


def _no_share(spec: TaskSpec, ledger: Ledger, device: Device) -> str | None:
    return (
        _closed_to_sharers(ledger, device, len(spec.sharers))
        or _other_user(spec, ledger, device)
        or _too_full(ledger, device, spec.share_mib)
    )


def _closed_to_sharers(ledger: Ledger, device: Device, sharers: int) -> str | None:
    if fault := device.why_no_shares:
        return f"is unavailable ({fault})"
    if ledger.mode(device) == "dedicated":
        return "is dedicated to another container"
    if (present := len(ledger.grants(device))) + sharers > device.max_sharers:
        return f"has {present} sharing containers of the {device.max_sharers} that MPS allows"
    return None


def _other_user(spec: TaskSpec, ledger: Ledger, device: Device) -> str | None:
    machine = ledger.machine
    if machine.users.mixing == "any":
        return None
    served = machine.devices if machine.users.mixing == "one-per-machine" else (device,)
    others = ledger.client_users(served) - {client_user(spec.sharers[0], machine.users)}
    if others:
        return f"has an MPS daemon that is serving user {others.pop()} and takes one at a time"
    return None


def _too_full(ledger: Ledger, device: Device, needed_mib: int) -> str | None:
    if (free_mib := ledger.free_mib(device)) >= needed_mib:
        return None
    outside = f" (other processes hold {device.outside_mib} MiB)" if device.outside_mib else ""
    return f"has {free_mib} MiB free{outside}"


def whole_options(spec: TaskSpec, ledger: Ledger) -> list[Option] | str:
    gpus = _whole_gpus(spec, ledger)
    if isinstance(gpus, str):
        return gpus
    if not (wanted := spec.slice_counts):
        return [Option(ledger, tuple(gpus))]
    machine = ledger.machine
    idle = [d for d in machine.devices if d.profile in wanted and not _not_idle(ledger, d)]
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
    return fixed + _cutting(ledger, cuts)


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
    obstacles = [(device, _not_idle(ledger, device)) for device in devices]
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


def _not_idle(ledger: Ledger, device: Device) -> str | None:
    if fault := device.why_unavailable:
        return f"is unavailable ({fault})"
    if (mode := ledger.mode(device)) != "idle":
        return f"is {mode}"
    if device.slice and device.slice.used_outside:
        return "is in use by other processes"
    if device.outside_mib > SMALL_HOLDER_MIB:
        return f"has {device.outside_mib} MiB held by other processes"
    return None
