"""Three ways to try a policy on a fleet and a workload. Each gives one figure."""

import heapq
from statistics import fmean

import numpy as np
from msgspec.structs import replace

from aliquot._core.records import Refusal
from aliquot._planner.arrivals import draw
from aliquot._planner.curve import measure
from aliquot._planner.records import Job, Node
from aliquot._planner.replay import replay
from aliquot._planner.rig import Rig
from aliquot._planner.scenario import Scenario, make_scenario
from aliquot._planner.timeline import play

_MEAN_DURATION_S = 3600
_LEAST_ARRIVALS = 400


def fill(nodes: list[Node], jobs: list[Job], policy: str, seed: int) -> float:
    """The percentage of GPU memory that is allocated at 100% arrived demand."""
    scenario = make_scenario(nodes, jobs)
    steps = replay(scenario, policy, draw(scenario, seed, 105))
    return measure(scenario, steps, 105).curve[100].allocated


def _stream(
    scenario: Scenario, seed: int, load: float, fills: int
) -> list[tuple[int, float, float]]:
    """Rows, starts and durations: Poisson arrivals, log-normal stays."""
    chance = np.random.default_rng([seed, 2])
    at_once = scenario.capacity / fmean(shape.demand for shape in scenario.shapes)
    count = max(_LEAST_ARRIVALS, int(fills * at_once))
    starts = np.cumsum(chance.exponential(_MEAN_DURATION_S / at_once / load, count))
    durations = _MEAN_DURATION_S * chance.lognormal(-0.5, 1, count)
    rows = chance.integers(len(scenario.jobs), size=count)
    return list(zip(rows.tolist(), starts.tolist(), durations.tolist(), strict=True))


def churn(nodes: list[Node], jobs: list[Job], policy: str, seed: int) -> float:
    """Tasks leave, and are refused if there is no room. The percentage of demand that is placed."""
    scenario = make_scenario(nodes, jobs)
    rig, exits = Rig(scenario, policy, draw(scenario, seed, 1)), []
    asked = placed = 0.0
    for row, start_s, duration_s in _stream(scenario, seed, load=1, fills=5):
        while exits and exits[0][0] <= start_s:
            rig.end(rig.state.tasks[heapq.heappop(exits)[1]])
        asked += scenario.shapes[row].demand
        if not isinstance(task := rig.launch(row), Refusal):
            placed += scenario.shapes[row].demand
            heapq.heappush(exits, (start_s + duration_s, task.id))
    return 100 * placed / asked


def queue(nodes: list[Node], jobs: list[Job], policy: str, seed: int) -> float:
    """Tasks leave, and wait if there is no room. The mean wait in seconds, weighted by demand."""
    # A small fleet cannot be kept as full, and its queue would grow without end.
    load = min(0.92, 1 - 0.8 / sum(node.gpus for node in nodes) ** 0.5)
    timed = [
        replace(jobs[row], start_s=start_s, duration_s=duration_s)
        for row, start_s, duration_s in _stream(make_scenario(nodes, jobs), seed, load, fills=3)
    ]
    scenario = make_scenario(nodes, timed)
    stays = [stay for stay in play(scenario, policy, draw(scenario, seed, 1)) if stay.spot]
    return fmean([s.wait_s for s in stays], [scenario.shapes[s.row].demand for s in stays])
