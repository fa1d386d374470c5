"""What a plan found, as `--json` prints it. Fields may be added, but never changed or removed.

Percentages are of the fleet's GPU memory unless their name says otherwise.
"""

import msgspec


class Result(msgspec.Struct, rename="camel", frozen=True):
    pass


class Point(Result, frozen=True):
    """The fleet when the arrived demand, refused tasks included, rounds to `demand` percent."""

    demand: int
    allocated: float
    refused: float
    fragmented: float  # in pieces that a typical task cannot use, or held beyond a task's demand
    stranded: float  # free, but on nodes that lack the CPU, memory or model for a typical task
    cpu_allocated: float | None  # percent of the fleet's CPU; None if that has no limit
    memory_allocated: float | None


class Filling(Result, frozen=True):
    """Tasks arrive and never leave. Figures are means over the seeds."""

    curve: list[Point]
    allocated_at_100: float | None  # None if the demand never gets there
    allocated_at_end: float
    onset: float | None  # the demand at which refusals reach 0.5 percent; None if they never do
    allocated_at_100_by_seed: list[float | None]
    onset_by_seed: list[float | None]


class Moment(Result, frozen=True):
    time_s: float  # since the first start
    allocated: float
    waiting: int


class Timeline(Result, frozen=True):
    """Tasks come and go at their own times, and wait in a queue when there is no room."""

    started: int
    never_started: int
    waited: int
    mean_wait_s: float
    median_wait_s: float
    p95_wait_s: float
    p99_wait_s: float
    longest_wait_s: float
    mean_allocated: float
    peak_allocated: float
    moments: list[Moment]  # a few hundred, evenly spaced


class Outcome(Result, frozen=True):
    policy: str
    filling: Filling
    timeline: Timeline | None


class Purchase(Result, frozen=True):
    sharing: str  # dedicated, mps or mig
    cards: int | None  # None if no number of cards holds the workload this way
    at_least: int | None  # no placement at all could do with fewer
    cost: float | None
    obstacle: str | None


class Fit(Result, frozen=True):
    model: str
    price: float | None  # of one card
    cards_per_node: int
    purchases: list[Purchase]


class Fleet(Result, frozen=True):
    nodes: int
    gpus: int
    models: dict[str, int]  # cards of each


class Plan(Result, frozen=True):
    fleet: Fleet | None  # None if only --fit was asked
    tasks: int
    unplaceable_tasks: int  # they fit no node even when it is empty
    demand: int | None  # None if the tasks arrived once each, in their own order
    seeds: list[int]
    policies: list[Outcome]
    fit: Fit | None
    notes: list[str]  # what was assumed about the input
