"""The memory slots of a card in MIG mode that a new slice could still have."""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from aliquot._core.geometry import Geometry, Position, Profile


def _bits(profile: Profile, start: int) -> int:
    return (1 << profile.size) - 1 << start


class Slots(NamedTuple):
    geometry: Geometry
    held_back_mib: int  # of each slice
    taken: int = 0  # a bit for each slot

    def without(self, positions: Iterable[Position]) -> "Slots":
        taken = self.taken
        for position in positions:
            profile = self.geometry.profile(position.profile)
            taken |= _bits(profile, position.start) if profile else 1 << position.start
        return Slots(self.geometry, self.held_back_mib, taken)

    def starts(self, profile: Profile) -> list[int]:
        return [start for start in profile.starts if not _bits(profile, start) & self.taken]

    def room_in(self, profile: Profile) -> int:
        return max(0, profile.memory_mib - self.held_back_mib)

    def profile_for(self, name: str | None, share_mib: int) -> Profile | None:
        """What would be cut: the named profile, or else the smallest that holds the share."""
        suitable = (
            profile
            for profile in self.geometry.profiles
            if (profile.name == name if name else profile.is_plain)
            and self.room_in(profile) >= share_mib
            and self.starts(profile)
        )
        return min(suitable, key=lambda profile: (profile.size, profile.compute), default=None)


@lru_cache(maxsize=4096)
def free_mib(slots: Slots) -> int:
    """No less than any slices could get. On a B200, half the card holds more than half of it."""
    slot_mib = max(-(-p.memory_mib // max(1, p.size)) for p in slots.geometry.profiles)
    return slot_mib * max(0, slots.geometry.slots - slots.taken.bit_count())


@lru_cache(maxsize=4096)
def largest_slice_mib(slots: Slots) -> int:
    return max((slots.room_in(p) for p in slots.geometry.profiles if slots.starts(p)), default=0)


@lru_cache(maxsize=4096)
def yields_mib(slots: Slots) -> dict[str, int]:
    """For each profile, the memory that slices of it alone could still get."""
    found = {}
    for profile in slots.geometry.profiles:
        count = min(len(slots.starts(profile)), profile.max_count)
        found[profile.name] = count * profile.memory_mib
    return found
