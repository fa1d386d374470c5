"""Measures a timeline: how long tasks waited, and how full the fleet was."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from aliquot._planner.results import Moment, Timeline
from aliquot._planner.scenario import Scenario
from aliquot._planner.timeline import Stay

_MOMENTS = 301
_DIGITS = 4
_Floats = NDArray[np.float64]


def measure_waits(scenario: Scenario, stays: Sequence[Stay]) -> Timeline:
    """Give the scenario as the policy saw it. Waits are those of the tasks that started."""
    waits = np.array([stay.wait_s for stay in stays if stay.spot])
    known = waits if len(waits) else np.zeros(1)
    # By nearest rank, so that each figure is some task's wait.
    median, p95, p99 = np.percentile(known, (50, 95, 99), method="inverted_cdf")
    edges = (time for stay in stays for time in (stay.arrived_s, stay.started_s, stay.ended_s))
    times = np.unique([time for time in edges if time < math.inf])
    held = [
        (stay.started_s, stay.ended_s, scenario.allocated(stay.row, spot.node, len(spot.cards)))
        for stay in stays
        if (spot := stay.spot)
    ]
    allocated = _level(times, held) * 100 / scenario.capacity
    queued = [(s.arrived_s, s.started_s, 1) for s in stays if scenario.shapes[s.row].is_placeable]
    waiting = _level(times, queued)
    span_s = times[-1]
    mean = (allocated[:-1] * np.diff(times)).sum() / span_s if span_s else allocated[0]
    shown = np.linspace(0, span_s, _MOMENTS if span_s else 1)
    latest = np.searchsorted(times, shown, side="right") - 1
    return Timeline(
        started=len(waits),
        never_started=len(stays) - len(waits),
        waited=int((waits > 0).sum()),
        mean_wait_s=_plain(known.mean()),
        median_wait_s=_plain(median),
        p95_wait_s=_plain(p95),
        p99_wait_s=_plain(p99),
        longest_wait_s=_plain(known.max()),
        mean_allocated=_plain(mean),
        peak_allocated=_plain(allocated.max()),
        moments=[
            Moment(_plain(time), _plain(allocated[at]), int(waiting[at]))
            for time, at in zip(shown, latest, strict=True)
        ],
    )


def _level(times: _Floats, spans: Sequence[tuple[float, float, float]]) -> _Floats:
    """At each of the times, the sum of the amounts whose span has begun and not ended."""
    begins, ends, amounts = np.array(spans, dtype=float).reshape(-1, 3).T
    changes = np.zeros(len(times) + 1)  # the last takes the ends that never come
    np.add.at(changes, np.searchsorted(times, begins), amounts)
    np.add.at(changes, np.searchsorted(times, ends), -amounts)
    return np.cumsum(changes[:-1])


def _plain(value: float) -> float:
    return round(float(value), _DIGITS)
