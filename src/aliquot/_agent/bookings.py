"""The claims that are prepared on this node, each in a file of the state directory."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

import msgspec

from aliquot._agent.allocation import Grant
from aliquot._agent.cdi_specs import Edits
from aliquot._core.base import Frozen
from aliquot._core.machine import Device
from aliquot._host.enforcement import DaemonNote
from aliquot._host.files import write_durably

log = logging.getLogger(__name__)


class Booking(Frozen, frozen=True):
    uid: str
    namespace: str
    name: str
    grants: tuple[Grant, ...]
    boot_id: str
    pod_uids: tuple[str, ...] = ()
    edits: tuple[Edits, ...] = ()  # none until it is prepared
    daemons: tuple[tuple[str, DaemonNote], ...] = ()  # by the shared device
    lost: str | None = None  # why its containers are no longer held to their shares

    @property
    def label(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def device_ids(self) -> list[str]:
        return [device_id for grant in self.grants for device_id in grant.device_ids]


class Bookings:
    def __init__(self, state_directory: Path) -> None:
        self._directory = state_directory / "claims"
        self._directory.mkdir(mode=0o700, exist_ok=True)
        self.by_uid: dict[str, Booking] = {}
        self.unreadable: set[str] = set()  # the claims' uids
        for path in self._directory.glob("*.json"):
            try:
                booking = msgspec.json.decode(path.read_bytes(), type=Booking)
                self.by_uid[booking.uid] = booking
            except (OSError, msgspec.DecodeError) as error:
                log.warning("Cannot read %s (%s), so it is rebuilt from the cluster.", path, error)
                self.unreadable.add(path.stem)

    def forget_unreadable(self) -> None:
        for uid in self.unreadable - self.by_uid.keys():
            with contextlib.suppress(OSError):
                self.remove(uid)
        self.unreadable.clear()

    def save(self, booking: Booking) -> None:
        """Raises OSError, with the booking kept in memory."""
        self.by_uid[booking.uid] = booking
        write_durably(self._directory / f"{booking.uid}.json", msgspec.json.encode(booking))

    def remove(self, uid: str) -> None:
        """Raises OSError."""
        (self._directory / f"{uid}.json").unlink(missing_ok=True)
        self.by_uid.pop(uid, None)

    def grants(self) -> Iterator[Grant]:
        return (grant for booking in self.by_uid.values() for grant in booking.grants)

    def held_devices(self) -> set[str]:
        return {device_id for grant in self.grants() for device_id in grant.device_ids}

    def shared_devices(self) -> set[str]:
        return {grant.device_ids[0] for grant in self.grants() if grant.share}

    def neighbours(self, booking: Booking, device: Device) -> list[Booking]:
        return [
            other
            for other in self.by_uid.values()
            if other.uid != booking.uid and _grants_on(other, device)
        ]

    def obstacle(self, booking: Booking, device: Device) -> str | None:
        """Why the device cannot take this claim's grants beside the others'."""
        others = self.neighbours(booking, device)
        if not (asked := _grants_on(booking, device)):
            return None
        grants = [*asked, *(grant for other in others for grant in _grants_on(other, device))]
        held_by = ", ".join(other.label for other in others) or "this claim's other requests"
        if not all(grant.share for grant in grants):
            return f"{device.label} is in use by {held_by}" if len(grants) > 1 else None
        if len(grants) > max(1, device.max_sharers):
            return f"{device.label} takes {device.max_sharers} sharers at most"
        total_mib = sum(grant.share.memory_mib for grant in grants if grant.share)
        if total_mib > (device.memory_mib or 0):
            return (
                f"{device.label} has {device.memory_mib or 0} MiB, and with {held_by} "
                f"{total_mib} MiB would be booked"
            )
        return None


def _grants_on(booking: Booking, device: Device) -> list[Grant]:
    return [grant for grant in booking.grants for held in grant.device_ids if held == device.id]
