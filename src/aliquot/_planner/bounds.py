"""A number of cards below which no placement at all holds a workload.

A weighing gives each task a weight such that whatever fits on one card weighs at most one card.
The heaviest moment, by the weighing that makes it heaviest, is then a lower bound.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from aliquot._core.geometry import Geometry
from aliquot._core.machine import MAX_SHARERS_PER_CARD
from aliquot._planner.records import Job

Event = tuple[int, int]  # a job's row, and 1 as it comes or -1 as it goes
Weighing = tuple[NDArray[np.int64], int]  # of each job, and of a card
_MOST_THRESHOLDS = 64
_MOST_PARTS = 20


def least_cards(weighings: Sequence[Weighing], events: Sequence[Event]) -> int:
    if not events:
        return 0
    rows, signs = np.array(events).T
    peaks = ((int(np.cumsum(weights[rows] * signs).max()), card) for weights, card in weighings)
    return max(-(-peak // card) for peak, card in peaks)


def weigh_shares(jobs: Sequence[Job], card_mib: int) -> Iterator[Weighing]:
    """The dual feasible functions of Fekete and Schepers, and MPS's limit on clients."""
    counts = np.array([job.gpus for job in jobs])
    sizes = np.array([job.share_mib or card_mib for job in jobs])
    yield counts * sizes, card_mib
    yield counts * np.where(sizes < card_mib, 1, MAX_SHARERS_PER_CARD), MAX_SHARERS_PER_CARD
    for parts in range(1, _MOST_PARTS + 1):
        whole, rest = np.divmod(sizes * (parts + 1), card_mib)
        yield counts * np.where(rest, whole * card_mib, sizes * parts), parts * card_mib
    # With the shares under a threshold left out, one that leaves less than that fills its card.
    thresholds = np.unique(sizes[2 * sizes <= card_mib])
    for least in thresholds[:: len(thresholds) // _MOST_THRESHOLDS + 1]:
        weights = np.where(sizes > card_mib - least, card_mib, sizes * (sizes >= least))
        yield counts * weights, card_mib


def weigh_slices(jobs: Sequence[Job], geometry: Geometry) -> Iterator[Weighing]:
    """By memory slots, by compute, and by the most that a card holds of each profile."""
    by_name = {profile.name: profile for profile in geometry.profiles}
    counts = np.array([job.gpus for job in jobs])
    profiles = [by_name[job.profile or ""] for job in jobs]
    sizes = np.array([profile.size for profile in profiles])
    yield counts * sizes, geometry.slots
    yield counts * np.array([profile.compute for profile in profiles]), geometry.compute
    for name in {profile.name for profile in profiles}:
        most = len(geometry.filled(name))
        matches = np.array([profile.name == name for profile in profiles])
        yield counts * np.where(sizes == geometry.slots, most, matches), most
