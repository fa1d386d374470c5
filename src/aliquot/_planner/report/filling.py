"""The plots against arrived demand."""

from collections.abc import Callable, Sequence
from xml.etree.ElementTree import Element

from aliquot._planner.report.chart import Lines, across, chart, upward
from aliquot._planner.report.markup import section, tag
from aliquot._planner.results import Outcome, Point

_NEAR = 10  # points under the best; a policy further back would flatten the close-up
_MARGIN = 3  # points of the climb that the close-up shows, before its lowest line levels off


def _lines(outcomes: Sequence[Outcome], measure: Callable[[Point], float | None]) -> Lines:
    lines = {
        outcome.policy: [
            (point.demand, value)
            for point in outcome.filling.curve
            if (value := measure(point)) is not None
        ]
        for outcome in outcomes
    }
    return {policy: line for policy, line in lines.items() if line}


def _plot(title: str, meaning: str, lines: Lines, *, from_zero: bool = True) -> Element | None:
    if not lines:
        return None
    x, y = across(lines, "%"), upward(lines, "%", from_zero=from_zero)
    return chart(title, meaning, lines, x, y, "Arrived demand")


def _close_up(allocated: Lines) -> Element | None:
    """The top of the allocation curves, where the best policies part."""
    best = max(line[-1][1] for line in allocated.values())
    near = {policy: line for policy, line in allocated.items() if line[-1][1] >= best - _NEAR}
    ends = [line[-1][1] for line in near.values()]
    if min(ends) == best:
        return None
    floor = min(ends) - _MARGIN
    start = min(next(x for x, y in line if y >= floor) for line in near.values())
    lines = {policy: [(x, y) for x, y in line if x >= start] for policy, line in near.items()}
    if any(len(line) < 2 for line in lines.values()):
        return None
    meaning = "The top of the same curves. The axes do not start at zero."
    if far := [policy for policy in allocated if policy not in near]:
        meaning += f" Below this range: {', '.join(far)}."
    return _plot("Allocated GPU, close up", meaning, lines, from_zero=False)


def plots(outcomes: Sequence[Outcome]) -> list[Element]:
    allocated = _lines(outcomes, lambda point: point.allocated)
    if not allocated:
        return []
    allocation = [
        _plot("Allocated GPU", "What placed tasks asked for. Higher is better.", allocated),
        _close_up(allocated)
        or _plot(
            "Refused GPU",
            "What tasks that found no room asked for. Lower is better.",
            _lines(outcomes, lambda point: point.refused),
        ),
    ]
    waste = [
        _plot(
            "Fragmented GPU",
            "In pieces that a typical task cannot use, or held by a task that asked for less.",
            _lines(outcomes, lambda point: point.fragmented),
        ),
        _plot(
            "Stranded GPU",
            "Free, but on nodes that lack the CPU, memory or GPU model for a typical task.",
            _lines(outcomes, lambda point: point.stranded),
        ),
        _plot(
            "Allocated CPU",
            "Of the fleet's CPU. A node that runs out strands its free GPUs.",
            _lines(outcomes, lambda point: point.cpu_allocated),
        ),
        _plot(
            "Allocated host memory",
            "Of the fleet's RAM. What is left once the GPUs are full is stranded in turn.",
            _lines(outcomes, lambda point: point.memory_allocated),
        ),
    ]
    return [
        section("As the fleet fills", tag("div", *allocation, class_="plots")),
        section("Fragmentation and stranded resources", tag("div", *waste, class_="plots")),
    ]
