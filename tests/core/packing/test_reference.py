"""The search through a fleet's table, held to the plain one that asks every instance."""

import random
import re
from collections import Counter

import pytest
from msgspec.structs import replace

from aliquot._core import fit, gpu_fit, strategies
from aliquot._core.packing import array_valuation
from aliquot._core.packing.ask import ask_of
from aliquot._core.packing.move import move_of
from aliquot._core.packing.priced import Priced
from aliquot._core.packing.stock import stock_of
from aliquot._core.placement import place
from aliquot._core.records import Refusal
from aliquot._core.refusals import explain
from aliquot._planner.policies import make_policy
from tests.support import fleets
from tests.support.world import World


def history(seed, makers, task, policy_name):
    """Yields each task with the policy and the fleet, just before it is run."""
    chance = random.Random(seed)
    instances = [chance.choice(makers)(chance, f"m{number}") for number in range(12)]
    specs = [task(chance) for _ in range(130)]
    policy = make_policy(policy_name, specs, [one.machine for one in instances], seed)
    world, leaving = World(*instances[:9], policy=policy), chance.choice([0, 0.3, 0.6])
    for spec in specs:
        fleet = world.state.registered("default")
        yield spec, policy, fleet
        world.run(spec)
        if chance.random() < leaving and (tasks := list(world.state.placed_tasks())):
            world.exit(chance.choice(tasks))
        if chance.random() < 0.06:
            ledger = chance.choice(list(fleet))
            status = chance.choice(["draining", "active", "active", "deregistered"])
            world.put(replace(ledger.instance, status=status if len(fleet) > 6 else "active"))
            world.put(chance.choice(instances[9:]))


def cheapest_on(ledger, spec, policy):
    """Whether it may fail, and its cost. None if the task does not fit."""
    if isinstance(options := fit.options(spec, ledger), Refusal):
        return None
    ask = ask_of(spec)
    costs = policy.costs(ask, stock_of(ledger), [move_of(ask, option) for option in options])
    return min(zip((option.may_fail for option in options), costs, strict=True))


def grounds(refusal, ledger):
    """Several instances may be equally near or equally roomy, and either may be named."""
    largest = re.search(r"still free is (\d+) MiB", refusal.detail)[1]
    return refusal.shortage, gpu_fit.largest_free_share(ledger)[0], largest


def any_task(chance):
    return fleets.odd_task(chance) if chance.random() < 0.4 else regular_task(chance)


def regular_task(chance):
    return fleets.plain_task(chance, slices=True)


REGULAR = [fleets.plain_instance, fleets.plain_instance, fleets.sliced_instance]
ANY = [*REGULAR, fleets.odd_instance, fleets.odd_instance]


@pytest.mark.parametrize("seed", range(12))
def test_the_table_finds_as_good_a_place_and_refuses_for_the_same_reason(seed, monkeypatch):
    monkeypatch.setattr(array_valuation, "_FEW", [1, 64][seed % 2])
    seen = Counter()
    for spec, policy, fleet in history(seed, ANY, any_task, "aliquot"):
        fast, plain = (
            place(spec, ledgers, policy, seed="s") or explain(spec, ledgers)
            for ledgers in (fleet, list(fleet))
        )
        seen[type(plain)] += 1
        by_id = {ledger.instance.id: ledger for ledger in fleet}
        found, best = by_id[fast.instance_id], by_id[plain.instance_id]
        if isinstance(plain, Refusal):
            assert grounds(fast, found) == grounds(plain, best)
            continue
        rank = strategies.ranking(spec.placing, fleet, "s")
        assert rank(found) == rank(best)
        expected = cheapest_on(best, spec, policy)
        assert cheapest_on(found, spec, policy) == pytest.approx(expected, abs=1e-5)
    assert len(seen) == 2


@pytest.mark.parametrize("policy_name", ["aliquot", "fgd", "best-fit"])
@pytest.mark.parametrize("seed", range(4))
def test_the_arrays_give_each_instance_exactly_its_plain_cost(seed, policy_name):
    for spec, policy, fleet in history(seed, REGULAR, regular_task, policy_name):
        floors = {lead.ledger: lead.floor for lead in policy.leads(ask_of(spec), fleet.table())}
        costs = {one: found[1] for one in fleet if (found := cheapest_on(one, spec, policy))}
        assert floors == pytest.approx(costs, abs=1e-5)


@pytest.mark.parametrize("policy_name", ["fgd", "best-fit", "random"])
@pytest.mark.parametrize("seed", range(2))
def test_a_baseline_places_every_task_that_fits_somewhere(seed, policy_name):
    for spec, policy, fleet in history(seed, ANY, any_task, policy_name):
        fits = any(not isinstance(fit.options(spec, ledger), Refusal) for ledger in fleet)
        assert bool(place(spec, fleet, policy)) == fits


def test_these_histories_are_long_enough_for_every_kind_of_price():
    *_, (_, policy, _) = history(1, REGULAR, regular_task, "aliquot")
    assert isinstance(policy, Priced)
    prices = policy.prices("default")
    assert all([prices.holes, prices.whole, prices.profiles, prices.cpu_per_mib])
    assert {task.gpus > 1 for task in prices.typical} == {True, False}
