"""What free room is worth to the tasks that are yet to come. All worth is in MiB of GPU memory."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Holes(NamedTuple):
    """By free memory in grains: a hole's price, and what the shares that would fill it need."""

    grain_mib: int
    price: Sequence[float]
    cpu_units: Sequence[float]
    memory_mib: Sequence[float]


class Typical(NamedTuple):
    """Stands for the tasks that need about as much."""

    cpu_units: float  # at least 1, as is the memory
    memory_mib: float
    gpus: int  # 0 for a part of one
    part_mib: float


class Prices(NamedTuple):
    """As they are by default, they know nothing: a MiB is worth a MiB, wherever it is."""

    holes: Holes | None = None
    whole: Sequence[float] = ()  # an idle GPU's price, for each build
    typical: Sequence[Typical] = ()
    weights: Sequence[Sequence[float]] = ()  # for each build, of each typical task's reach
    cpu_per_mib: float = 0.0  # what tasks need on average, for each MiB of GPU memory
    memory_per_mib: float = 0.0
    profiles: Mapping[str, float] = {}  # their parts of the demand for slices
    gpu_count: int = 0
    least_card_mib: float = math.inf  # no piece counts as looser, so idle cards of all sizes tie
    turnover: float = 0  # departures for each arrival, up to 1
