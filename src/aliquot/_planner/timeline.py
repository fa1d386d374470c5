"""Replays tasks at their own times, through a queue of the live scheduler."""

import heapq
import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from aliquot._core.policy import Policy
from aliquot._core.records import Phase, Record, Refusal, Task
from aliquot._planner.arrivals import Arrivals
from aliquot._planner.records import Job
from aliquot._planner.rig import Rig, Spot
from aliquot._planner.scenario import Scenario

_DIGITS = 6  # so that a task which ends at 0.1 + 0.2 has left by 0.3


class Stay(NamedTuple):
    """What became of one task. Times count from the first start, and infinity is never."""

    row: int
    arrived_s: float
    started_s: float = math.inf
    ended_s: float = math.inf
    spot: Spot | None = None

    @property
    def wait_s(self) -> float:
        return self.started_s - self.arrived_s


def has_times(jobs: Sequence[Job]) -> bool:
    return any(job.start_s is not None for job in jobs)


def arrival_times(jobs: Sequence[Job]) -> list[float]:
    """A job with no start of its own arrives with the first."""
    first_s = min((job.start_s for job in jobs if job.start_s is not None), default=0.0)
    return [0.0 if job.start_s is None else round(job.start_s - first_s, _DIGITS) for job in jobs]


def end_of(job: Job, started_s: float) -> float:
    if job.duration_s is None:
        return math.inf
    return max(started_s, round(started_s + job.duration_s, _DIGITS))


def play(scenario: Scenario, policy: str | Policy, arrivals: Arrivals) -> Iterator[Stay]:
    """One stay for each job, as soon as it is known. The rows of `arrivals` play no part."""
    rig, times = Rig(scenario, policy, arrivals), arrival_times(scenario.jobs)
    coming = deque(sorted(range(len(times)), key=times.__getitem__))
    waiting: dict[str, int] = {}  # task ids to rows
    exits: list[tuple[float, str]] = []
    started: list[Task] = []

    def notice(record: Record) -> None:
        if isinstance(record, Task) and record.phase is Phase.PENDING:
            started.append(record)

    rig.on_put = notice
    while coming or waiting:
        next_arrival = times[coming[0]] if coming else math.inf
        rig.now = min(next_arrival, exits[0][0] if exits else math.inf, rig.scheduler.next_turn_at)
        if rig.now == math.inf:
            break
        while exits and exits[0][0] <= rig.now:
            rig.end(rig.state.tasks[heapq.heappop(exits)[1]])
        while coming and times[coming[0]] <= rig.now:
            row = coming.popleft()
            if isinstance(outcome := rig.enqueue(row), Refusal):
                yield Stay(row, times[row])
            else:
                waiting[outcome.id] = row
        while rig.scheduler.take_turn() or rig.state.has_news or started:
            for task in started:
                row = waiting.pop(task.id)
                ended_s = end_of(scenario.jobs[row], rig.now)
                heapq.heappush(exits, (ended_s, task.id))
                yield Stay(row, times[row], rig.now, ended_s, rig.spot_of(task))
            started.clear()
    yield from (Stay(row, times[row]) for row in waiting.values())
