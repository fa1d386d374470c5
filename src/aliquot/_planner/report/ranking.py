"""Which policy allocates most, and by how much: the headline and the table of policies."""

from xml.etree.ElementTree import Element

from aliquot._core.base import Frozen
from aliquot._planner.report import figures
from aliquot._planner.report.chart import key
from aliquot._planner.report.markup import Content, aside, section, table, tag
from aliquot._planner.results import Fleet, Outcome, Plan

_TIE = 0.05  # points; less than the report's one decimal shows


class Standing(Frozen, frozen=True):
    outcome: Outcome
    allocated: float
    behind: float  # points under the leader


def _reached_100(plan: Plan) -> bool:
    return all(outcome.filling.allocated_at_100 is not None for outcome in plan.policies)


def _rank(plan: Plan) -> list[Standing]:
    """At 100% demand if there is such a figure: later ones reward leaving room for small tasks."""
    full = _reached_100(plan)
    scores = [
        (outcome, outcome.filling.allocated_at_100 if full else outcome.filling.allocated_at_end)
        for outcome in plan.policies
    ]
    ranked = sorted(((o, score or 0.0) for o, score in scores), key=lambda pair: -pair[1])
    return [Standing(outcome, score, ranked[0][1] - score) for outcome, score in ranked]


def _worth(points: float, fleet: Fleet) -> str:
    return figures.cards(points * fleet.gpus / 100)


def headline(plan: Plan, fleet: Fleet) -> list[Content]:
    standings = _rank(plan)
    first = standings[0]
    level = [standing.outcome.policy for standing in standings if standing.behind < _TIE]
    trailing = standings[len(level) :]
    share = f"{figures.percent(first.allocated)} of the fleet's GPU memory"
    if len(standings) == 1:
        title = f"The {level[0]} policy allocates {share}"
    elif len(level) == 1:
        title = f"The {level[0]} policy allocates the most: {share}"
    else:
        title = f"The {', '.join(level[:-1])} and {level[-1]} policies tie at {share}"
    when = "demand equals capacity" if _reached_100(plan) else "every task has arrived"
    lead = (
        f"That is as much as {_worth(first.allocated, fleet)} of its "
        f"{figures.counted(fleet.gpus, 'GPU')}, once {when}."
    )
    gains = [
        tag(
            "li",
            tag("strong", f"+{_worth(other.behind, fleet)} GPUs"),
            tag("span", f" against {other.outcome.policy}"),
            tag("small", f" {other.behind:.1f} points more"),
            _consistency(first, other),
        )
        for other in trailing
    ]
    return [tag("h1", title), tag("p", lead), tag("ul", *gains, class_="gains") if gains else None]


def _consistency(first: Standing, other: Standing) -> Element | None:
    """How often the leader won, since a small lead in the mean may be luck."""
    by_seed = (s.outcome.filling.allocated_at_100_by_seed for s in (first, other))
    wins = [a > b for a, b in zip(*by_seed, strict=False) if a is not None and b is not None]
    return tag("small", f" ahead in {sum(wins)} of {len(wins)} runs") if len(wins) > 1 else None


def _spread(outcome: Outcome) -> str:
    seen = [value for value in outcome.filling.allocated_at_100_by_seed if value is not None]
    return f"{min(seen):.1f} to {max(seen):.1f}%" if seen else figures.ABSENT


def policies(plan: Plan, fleet: Fleet) -> Element:
    standings = _rank(plan)
    fillings = [standing.outcome.filling for standing in standings]
    columns: dict[str, list[Content]] = {"Policy": [key(s.outcome.policy) for s in standings]}
    allocated: list[Content] = [tag("strong", figures.percent(s.allocated)) for s in standings]
    full = _reached_100(plan)
    columns["Allocated at 100% demand" if full else "Allocated at the end"] = allocated
    columns["GPUs' worth unused"] = [_worth(max(0, 100 - s.allocated), fleet) for s in standings]
    columns["Refusals start at"] = [
        "never" if filling.onset is None else figures.percent(filling.onset) for filling in fillings
    ]
    if full:
        columns["Allocated at the end"] = [figures.percent(f.allocated_at_end) for f in fillings]
    if full and len(plan.seeds) > 1:
        columns["Range of runs at 100%"] = [_spread(s.outcome) for s in standings]
    return section(
        "Policies compared" if len(standings) > 1 else "Result",
        table("Policies", list(columns), zip(*columns.values(), strict=True)),
        aside(
            "Demand is the GPU memory that tasks have asked for so far, as a share of the fleet's. "
            "Refusals start at the demand where tasks worth 0.5% of the fleet have been turned "
            "away; later is better."
        ),
    )
