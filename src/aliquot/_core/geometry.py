"""The ways in which a card can be cut into MIG slices."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache

from aliquot._core.base import Frozen

_NAME = re.compile(r"[1-9][0-9]?g\.[1-9][0-9]{0,3}gb([+-][a-z]{1,8}(\.[a-z]{1,8})?)?")


def is_profile_name(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


class Profile(Frozen, frozen=True):
    """A kind of slice. Its size and starts count memory slots."""

    name: str
    id: int  # the driver's, which means something else on another model
    compute: int
    size: int
    starts: tuple[int, ...]
    max_count: int
    memory_mib: int  # less than its name says

    @property
    def is_plain(self) -> bool:
        return self.name.endswith("gb")


class Position(Frozen, frozen=True):
    profile: str
    start: int

    def __str__(self) -> str:
        return f"{self.profile} at position {self.start}"


Layout = tuple[Position, ...]


def in_order(layout: Iterable[Position]) -> Layout:
    return tuple(sorted(layout, key=lambda position: (position.start, position.profile)))


def tally(names: Iterable[str]) -> str:
    return ", ".join(f"{count} x {name}" for name, count in Counter(names).items())


class Geometry(Frozen, frozen=True):
    profiles: tuple[Profile, ...]

    @property
    def names(self) -> list[str]:
        return [profile.name for profile in self.profiles]

    @property
    def slots(self) -> int:
        return max((start + p.size for p in self.profiles for start in p.starts), default=0)

    @property
    def compute(self) -> int:
        return max(profile.compute for profile in self.profiles)

    @property
    def memory_mib(self) -> int:
        """What the card has for slices."""
        return max(profile.memory_mib for profile in self.profiles)

    def profile(self, name: str) -> Profile | None:
        return next((profile for profile in self.profiles if profile.name == name), None)

    def is_legal(self, layout: Iterable[Position]) -> bool:
        placed: Layout = ()
        for position in layout:
            if position not in self.open_positions(placed):
                return False
            placed += (position,)
        return True

    def open_positions(self, layout: Iterable[Position]) -> Layout:
        """Each slice that could be added to the layout."""
        return _open_positions(self, frozenset(layout))

    def layouts(self, names: Iterable[str], fixed: Iterable[Position] = ()) -> Iterator[Layout]:
        """Each way to place one slice of each name beside the fixed ones."""
        wanted, beside = sorted(names), tuple(fixed)

        def extend(placed: Layout) -> Iterator[Layout]:
            if len(placed) == len(wanted):
                yield in_order(placed)
                return
            name = wanted[len(placed)]
            after = placed[-1].start if placed and placed[-1].profile == name else -1
            for position in self.open_positions(beside + placed):
                if position.profile == name and position.start > after:
                    yield from extend((*placed, position))

        return extend(())

    def arrange(
        self,
        names: Iterable[str],
        fixed: Collection[Position] = (),
        prefer: Collection[Position] = (),
    ) -> Layout | None:
        """The layout that keeps most of `prefer`, and then leaves the most positions open."""

        def merit(layout: Layout) -> tuple[int, int]:
            kept = sum(position in prefer for position in layout)
            return kept, len(self.open_positions((*fixed, *layout)))

        return max(self.layouts(names, fixed), key=merit, default=None)

    def filled(self, name: str) -> Layout:
        """As many slices of one profile as the card holds."""
        layout: Layout = ()
        for position in self.open_positions(()):
            if position.profile == name and position in self.open_positions(layout):
                layout += (position,)
        return layout

    def displaced(self, spare: Iterable[Position], needed: Iterable[Position]) -> Layout:
        """Those of the spare slices that must go if the needed ones are to exist."""
        layout = tuple(needed)
        gone: Layout = ()
        for position in in_order(spare):
            if position in self.open_positions(layout):
                layout += (position,)
            elif position not in layout:
                gone += (position,)
        return gone


@lru_cache(maxsize=2**14)
def _open_positions(geometry: Geometry, layout: frozenset[Position]) -> Layout:
    sizes = {profile.name: profile.size for profile in geometry.profiles}
    counts = Counter(position.profile for position in layout)
    taken = {p.start + offset for p in layout for offset in range(sizes.get(p.profile, 1))}
    # A card has one set of media extensions, whichever profile takes it.
    has_media = any("+me" in name for name in counts)
    return tuple(
        Position(profile.name, start)
        for profile in geometry.profiles
        if counts[profile.name] < profile.max_count and not (has_media and "+me" in profile.name)
        for start in profile.starts
        if taken.isdisjoint(range(start, start + profile.size))
    )
