"""The whole page: the answer first, then the evidence, then the method."""

import base64
import hashlib
from importlib import resources
from xml.etree.ElementTree import Element, tostring

from aliquot._planner.report import buying, filling, ranking, waiting
from aliquot._planner.report.figures import counted
from aliquot._planner.report.markup import Content, aside, section, tag
from aliquot._planner.results import Plan

_TITLE = "GPU capacity plan"

_POLICIES = {
    "aliquot": "Aliquot's default. It learns the demand from past arrivals, and places each task "
    "where it takes least from those to come.",
    "fgd": "Fragmentation gradient descent (Weng et al., USENIX ATC 2023). It alone is shown the "
    "workload in advance.",
    "best-fit": "The node that has least left over.",
    "random": "Any node that has room.",
    "dedicated": "No sharing: a task takes whole cards, and only what it asked for counts as "
    "allocated.",
}


def render_report(plan: Plan) -> str:
    """The same plan always gives the same page. Write it as UTF-8."""
    body = tag("main", _header(plan))
    if plan.fleet and plan.policies:
        body.append(ranking.policies(plan, plan.fleet))
    sections = (
        buying.buying(plan.fit) if plan.fit else None,
        *filling.plots(plan.policies),
        waiting.waiting(plan.policies),
        section("Notes", tag("ul", *(tag("li", n) for n in plan.notes))) if plan.notes else None,
        _method(plan),
    )
    body.extend(part for part in sections if part is not None)
    page = tag("html", _head(), tag("body", body), lang="en")
    return f"<!DOCTYPE html>\n{tostring(page, encoding='unicode', method='html')}\n"


def _head() -> Element:
    style = resources.files(__package__).joinpath("style.css").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    allowed = (
        f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    )
    return tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=allowed),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", _TITLE),
        tag("style", style),
    )


def _header(plan: Plan) -> Element:
    answer: list[Content] = []
    if plan.fleet and plan.policies:
        answer += ranking.headline(plan, plan.fleet)
    if plan.fit:
        verdict, gain = buying.verdict(plan.fit)
        if answer:
            answer.append(tag("p", tag("strong", f"{verdict}. "), gain))
        else:
            answer += [tag("h1", verdict), tag("p", gain) if gain else None]
    return tag(
        "header",
        tag("p", f"Aliquot \N{MIDDLE DOT} {_TITLE}", class_="brand"),
        *(answer or [tag("h1", _TITLE)]),
        aside(f"{_subject(plan)} All figures are from a replay, not measured on hardware."),
    )


def _subject(plan: Plan) -> str:
    text = f"A workload of {counted(plan.tasks, 'task')}"
    if fleet := plan.fleet:
        models = (f"{n:,} \N{MULTIPLICATION SIGN} {name}" for name, n in fleet.models.items())
        text += f" on {counted(fleet.nodes, 'node')} with {counted(fleet.gpus, 'GPU')}"
        text += f" ({', '.join(models)})"
    if plan.unplaceable_tasks:
        text += f". No node, even an empty one, can hold {plan.unplaceable_tasks:,} of the tasks"
    return f"{text}."


def _method(plan: Plan) -> Element:
    replay = tag(
        "p",
        "This is a replay through the placement code of Aliquot's scheduler, not a measurement on "
        "hardware. It counts the memory that tasks reserve, and says nothing of how fast they run "
        "when they share a card.",
    )
    if not plan.policies:
        return section("Method", replay)
    if plan.demand is None:
        arrivals = "Tasks arrive once each, in their own order."
    else:
        arrivals = (
            "Tasks arrive in random order, and are repeated or left out at random so that they ask "
            f"for {plan.demand}% of the fleet's GPU memory."
        )
    arrivals += " While the fleet fills, none leaves and a refused one is not tried again."
    if len(plan.seeds) > 1:
        arrivals += f" Those figures are means of {len(plan.seeds)} runs ({_seeds(plan.seeds)})."
    arrivals += " A GPU's worth is the memory of the fleet's average card."
    arrivals += " A whole GPU counts as the smallest card that its task accepts."
    terms = (
        part
        for outcome in plan.policies
        if (meaning := _POLICIES.get(outcome.policy))
        for part in (tag("dt", outcome.policy), tag("dd", meaning))
    )
    return section("Method", replay, tag("p", arrivals), tag("dl", *terms))


def _seeds(seeds: list[int]) -> str:
    if seeds == list(range(seeds[0], seeds[0] + len(seeds))):
        return f"seeds {seeds[0]} to {seeds[-1]}"
    return f"seeds {', '.join(map(str, seeds))}"
