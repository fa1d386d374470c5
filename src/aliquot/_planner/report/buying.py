"""The answer to `--fit`: how many cards to buy."""

import math
from xml.etree.ElementTree import Element

from aliquot._planner.report.figures import ABSENT, counted, money, whole
from aliquot._planner.report.markup import Content, aside, section, table, tag
from aliquot._planner.results import Fit, Purchase

_WAYS = {"dedicated": "Dedicated", "mps": "Shared with MPS", "mig": "Sliced with MIG"}


def _dedicated(fit: Fit) -> Purchase | None:
    return next((p for p in fit.purchases if p.sharing == "dedicated"), None)


def verdict(fit: Fit) -> tuple[str, str]:
    """The cheapest purchase, and then how it compares with not sharing."""
    possible = [(p.cards, p) for p in fit.purchases if p.cards is not None]
    if not possible:
        return f"No number of {fit.model} cards holds this workload", ""
    # Sharing that saves nothing is not worth recommending.
    cards, best = min(possible, key=lambda pair: (pair[0], pair[1].sharing != "dedicated"))
    how = "without sharing" if best.sharing == "dedicated" else f"with {best.sharing.upper()}"
    answer = f"The workload fits on {counted(cards, f'{fit.model} card')} {how}"
    dedicated = _dedicated(fit)
    if not dedicated or dedicated.cards is None or dedicated is best:
        return answer, ""
    gain = f"That is {dedicated.cards - cards:,} fewer than the {dedicated.cards:,} it needs "
    gain += "without sharing"
    if dedicated.cost is not None and best.cost is not None:
        gain += f", and costs {money(best.cost)} instead of {money(dedicated.cost)}"
    return answer, f"{gain}."


def buying(fit: Fit) -> Element:
    ways = fit.purchases
    columns: dict[str, list[Content]] = {
        "Sharing": [_WAYS.get(p.sharing, p.sharing) for p in ways],
        "Cards": [tag("strong", whole(p.cards)) for p in ways],
    }
    terms = (
        "Enough cards that no task waits: at the busiest moment if tasks have start times, and "
        f"otherwise all at once. Nodes have up to {counted(fit.cards_per_node, 'card')} each."
    )
    if fit.price is not None:
        columns["Cost"] = [money(p.cost) for p in ways]
        terms += f" Costs are for the cards alone, at {money(fit.price)} each."
    columns["Against dedicated"] = [_change(p, _dedicated(fit)) for p in ways]
    columns["Nodes"] = [whole(p.cards and math.ceil(p.cards / fit.cards_per_node)) for p in ways]
    columns["Lower bound"] = [whole(p.at_least) for p in ways]
    return section(
        f"How many {fit.model} cards to buy",
        table("Cards to buy", list(columns), zip(*columns.values(), strict=True)),
        *(
            tag("p", tag("strong", f"{_WAYS.get(p.sharing, p.sharing)}: "), p.obstacle)
            for p in ways
            if p.obstacle
        ),
        aside(f"{terms} No placement at all could do with fewer cards than the lower bound."),
    )


def _change(purchase: Purchase, dedicated: Purchase | None) -> str:
    if not dedicated or not dedicated.cards or purchase is dedicated or purchase.cards is None:
        return ABSENT
    change = purchase.cards / dedicated.cards - 1
    if not change:
        return "the same"
    digits = 1 if abs(change) < 0.01 else 0
    return f"{abs(change):.{digits}%} {'more' if change > 0 else 'fewer'}"
