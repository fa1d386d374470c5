"""A plan as the terminal shows it."""

from collections.abc import Sequence

from aliquot._cli.output import print_table, printable
from aliquot._planner.report import buying
from aliquot._planner.report.figures import cards, counted, duration, money
from aliquot._planner.results import Fit, Fleet, Outcome, Plan, Timeline

_TIE_GPUS = 0.05  # less than one decimal shows


def print_plan(plan: Plan) -> None:
    if plan.fleet:
        _print_filling(plan, plan.fleet)
    if timelines := [(one.policy, one.timeline) for one in plan.policies if one.timeline]:
        print()
        _print_timelines(timelines)
    if plan.fit:
        if plan.fleet:
            print()
        _print_fit(plan.fit)
    if plan.notes:
        print("", *(f"Note: {printable(note)}" for note in plan.notes), sep="\n")


def _print_filling(plan: Plan, fleet: Fleet) -> None:
    models = ", ".join(f"{count:,} {printable(name)}" for name, count in fleet.models.items())
    print(f"{counted(fleet.gpus, 'GPU')} ({models}) on {counted(fleet.nodes, 'node')}.")
    how = "once each, as listed"
    if plan.demand is not None:
        how = f"at random up to {plan.demand}% demand, in {counted(len(plan.seeds), 'run')}"
    print(f"Filled from {counted(plan.tasks, 'task')}, {how}.\n")
    is_full = plan.policies[0].filling.allocated_at_100 is not None
    first = ["AT 100%"] if is_full else []
    rows = [["POLICY", *first, "AT THE END", "FRAGMENTED", "STRANDED", "REFUSALS FROM"]]
    for outcome in plan.policies:
        filling = outcome.filling
        point = filling.curve[100 if is_full else -1]
        allocated = [point.allocated] if is_full else []
        figures = (*allocated, filling.allocated_at_end, point.fragmented, point.stranded)
        onset = "never" if filling.onset is None else f"{filling.onset:.1f}% demand"
        rows.append([outcome.policy, *(f"{figure:.2f}%" for figure in figures), onset])
    print_table(rows)
    print(f"\n{verdict(plan.policies, fleet)}")


def verdict(outcomes: Sequence[Outcome], fleet: Fleet) -> str:
    """The first policy against the others, in GPUs."""
    is_full = outcomes[0].filling.allocated_at_100 is not None
    scores = (
        o.filling.allocated_at_100 if is_full else o.filling.allocated_at_end for o in outcomes
    )
    own, *others = ((score or 0) * fleet.gpus / 100 for score in scores)
    gains = [
        f"{_difference(own - gpus)} {outcome.policy}"
        for outcome, gpus in zip(outcomes[1:], others, strict=True)
    ]
    return (
        f"{'At 100% demand' if is_full else 'At the end'}, {outcomes[0].policy} allocates "
        f"{cards(own)} of {counted(fleet.gpus, 'GPU')}{': ' if gains else ''}{', '.join(gains)}."
    )


def _difference(gpus: float) -> str:
    if abs(gpus) < _TIE_GPUS:
        return "the same as"
    return f"{cards(abs(gpus))} {'more' if gpus > 0 else 'fewer'} than"


def _print_timelines(timelines: Sequence[tuple[str, Timeline]]) -> None:
    print("With each task at its own time, and a queue:\n")
    rows = [["POLICY", "WAITED", "NEVER STARTED", "MEAN WAIT", "P95", "LONGEST", "MEAN ALLOCATED"]]
    for policy, one in timelines:
        waits_s = one.mean_wait_s, one.p95_wait_s, one.longest_wait_s
        waits = (duration(wait_s) if one.started else "-" for wait_s in waits_s)
        counts = f"{one.waited:,}", f"{one.never_started:,}"
        rows.append([policy, *counts, *waits, f"{one.mean_allocated:.2f}%"])
    print_table(rows)


def _print_fit(fit: Fit) -> None:
    print(f"{fit.model} cards, in nodes of up to {fit.cards_per_node}:\n")
    rows = [["SHARING", "CARDS", "LOWER BOUND", "COST"]]
    for one in fit.purchases:
        figures = [f"{one.cards:,}", f"{one.at_least:,}", money(one.cost)] if one.cards else "---"
        rows.append([one.sharing, *figures])
    print_table([row[:-1] for row in rows] if fit.price is None else rows)
    print()
    for one in fit.purchases:
        if one.obstacle:
            print(f"{one.sharing}: {printable(one.obstacle)}")
    print("{}. {}".format(*buying.verdict(fit)).rstrip())
