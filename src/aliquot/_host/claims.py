"""Remembers which slices Aliquot cut, since the driver does not say who made one."""

import logging
from collections.abc import Collection, Iterable
from pathlib import Path

import msgspec

from aliquot._core.base import Frozen
from aliquot._core.machine import Seat
from aliquot._gpu.identity import boot_id
from aliquot._gpu.reading import Reading
from aliquot._host.files import write_durably

log = logging.getLogger(__name__)

_UNREADABLE = "Cannot read %s (%s), so every slice is left as it is."


class _Claim(Frozen, frozen=True):
    seat: Seat
    uuid: str | None = None  # None from just before a change until the card is read again


class _File(Frozen, frozen=True):
    boot_id: str
    claims: tuple[_Claim, ...]


class Claims:
    def __init__(self, state_directory: Path) -> None:
        self._path = state_directory / "slices.json"
        self._uuids: dict[Seat, str | None] = {}
        try:
            self._uuids = self._load()
        except OSError as error:
            log.warning(_UNREADABLE, self._path, error)

    def _load(self) -> dict[Seat, str | None]:
        try:
            saved = msgspec.json.decode(self._path.read_bytes(), type=_File)
        except FileNotFoundError:
            return {}
        except msgspec.DecodeError as error:
            log.warning(_UNREADABLE, self._path, error)
            return {}
        is_current = saved.boot_id == boot_id()  # no slice survives a reboot
        return {claim.seat: claim.uuid for claim in saved.claims if is_current}

    @property
    def seats(self) -> frozenset[Seat]:
        return frozenset(self._uuids)

    @property
    def uuids(self) -> frozenset[str]:
        return frozenset(filter(None, self._uuids.values()))

    def stake(self, seats: Iterable[Seat]) -> None:
        """Claim whatever comes to stand in these seats. Raises OSError."""
        self._save(self._uuids | dict.fromkeys(seats))

    def give_up(self, seats: Collection[Seat]) -> None:
        """Make these slices fixed, even for a server that is running. Raises OSError."""
        if not self.seats.isdisjoint(seats):
            self._save({seat: uuid for seat, uuid in self._uuids.items() if seat not in seats})

    def settle(self, reading: Reading) -> None:
        """Keep each claim whose slice is there, unless it was given up. Raises OSError."""
        settled, on_disk = {}, self._load()
        self._uuids = {seat: uuid for seat, uuid in self._uuids.items() if seat in on_disk}
        for seat, uuid in self._uuids.items():
            card = reading.card(seat.card_id)
            if card is None or (card.mig and not card.mig.privileged):
                settled[seat] = uuid  # it cannot be seen just now
                continue
            for one in card.slices:
                if one.position == seat.position and uuid in (None, one.uuid):
                    settled[seat] = one.uuid
        if settled != self._uuids:
            self._uuids = settled  # true even if the disk is full
            self._save(settled)

    def _save(self, uuids: dict[Seat, str | None]) -> None:
        claims = tuple(_Claim(seat, uuid) for seat, uuid in uuids.items())
        write_durably(self._path, msgspec.json.encode(_File(boot_id(), claims)))
        self._uuids = uuids
