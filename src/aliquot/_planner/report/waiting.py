"""The replay over time: how long tasks wait, and how busy the fleet is."""

from collections.abc import Mapping, Sequence
from xml.etree.ElementTree import Element

from aliquot._planner.report.chart import across, chart, key, upward
from aliquot._planner.report.figures import ABSENT, duration, percent, time_unit, whole
from aliquot._planner.report.markup import Content, aside, section, table, tag
from aliquot._planner.results import Outcome, Timeline

_COLUMNS = (
    "Policy",
    "Tasks that waited",
    "Mean wait",
    "Median",
    "p95",
    "p99",
    "Longest",
    "Never started",
    "Mean allocated",
    "Peak allocated",
)


def waiting(outcomes: Sequence[Outcome]) -> Element | None:
    timelines = {outcome.policy: outcome.timeline for outcome in outcomes if outcome.timeline}
    if not timelines:
        return None
    return section(
        "Waiting times",
        aside(
            "In this run the workload is taken as it is: tasks come and go at their own times, and "
            "queue when there is no room. Waits are those of the tasks that started."
        ),
        table("Waiting times", _COLUMNS, (_row(*item) for item in timelines.items())),
        _plots(timelines),
    )


def _row(policy: str, timeline: Timeline) -> list[Content]:
    waits_s = (
        timeline.mean_wait_s,
        timeline.median_wait_s,
        timeline.p95_wait_s,
        timeline.p99_wait_s,
        timeline.longest_wait_s,
    )
    return [
        key(policy),
        f"{timeline.waited:,} of {timeline.started:,}",
        *(duration(wait_s) if timeline.started else ABSENT for wait_s in waits_s),
        whole(timeline.never_started),
        percent(timeline.mean_allocated),
        percent(timeline.peak_allocated),
    ]


def _plots(timelines: Mapping[str, Timeline]) -> Element | None:
    moments = {policy: line.moments for policy, line in timelines.items() if line.moments}
    if not moments:
        return None
    unit, unit_s = time_unit(max(line[-1].time_s for line in moments.values()))
    allocated = {p: [(m.time_s / unit_s, m.allocated) for m in ms] for p, ms in moments.items()}
    queued = {p: [(m.time_s / unit_s, m.waiting) for m in ms] for p, ms in moments.items()}
    x, x_name = across(allocated), f"{unit.capitalize()} since the first start"
    return tag(
        "div",
        chart(
            "Allocated GPU over time",
            "What running tasks asked for.",
            allocated,
            x,
            upward(allocated, "%"),
            x_name,
        ),
        chart(
            "Tasks waiting",
            "The length of the queue. Lower is better.",
            queued,
            x,
            upward(queued, step=1),
            x_name,
        ),
        class_="plots",
    )
