import math
import random
from itertools import pairwise

import pytest

from aliquot._core.packing.ask import Ask, ask_of
from aliquot._core.packing.demand import Demand
from aliquot._core.packing.pricing import work_out
from aliquot._core.packing.survey import take_survey
from tests.support import fleets
from tests.support.world import World, machines


def prices_for(world, *asks):
    demand = Demand()
    for ask in asks:
        demand.add(ask, 1000)
    return work_out(take_survey(world.state.registered("default").table(), demand, 16, 0))


def price_of(prices, free_mib):
    return prices.holes.price[free_mib // prices.holes.grain_mib]


def test_a_hole_is_worth_nothing_until_a_share_fits_it():
    prices = prices_for(World(*machines(8, 8)), Ask(0, 0, 3700))
    assert [price_of(prices, mib) for mib in (3690, 3700, 7390, 7400, 10_000)] == pytest.approx(
        [0, 3700, 3700, 7400, 7400]
    )


def test_a_hole_for_a_share_that_always_finds_one_is_worth_nothing():
    """Each 8000 leaves room for a 1000, and there are fewer of those."""
    prices = prices_for(World(*machines(8, 8)), *[Ask(0, 0, 8000)] * 9, Ask(0, 0, 1000))
    assert [price_of(prices, mib) for mib in (2000, 8000)] == pytest.approx([0, 8000])


def test_a_hole_needs_what_the_shares_that_would_fill_it_need():
    holes = prices_for(World(*machines(8, 8)), Ask(100, 30, 3700)).holes
    level = 7400 // holes.grain_mib
    assert (holes.cpu_units[level], holes.memory_mib[level]) == pytest.approx((200, 60))


def test_tasks_that_no_instance_could_hold_play_no_part():
    world, usual = World(*machines(8, 8)), Ask(100, 30, 3700)
    hopeless = (
        Ask(0, 0, 50_000),
        Ask(0, 0, gpus=9),
        Ask(10**6, 0, 100),
        Ask(0, 0, 9, profile="1g.5gb"),
    )
    assert prices_for(world, usual, *hopeless) == prices_for(world, usual)
    assert prices_for(world, *hopeless).holes is None


@pytest.mark.parametrize("seed", range(30))
def test_prices_are_finite_and_more_room_is_never_worth_less(seed):
    chance = random.Random(seed)
    makers = chance.sample([fleets.plain_instance, fleets.sliced_instance, fleets.odd_instance], 2)
    world = World(*(chance.choice(makers)(chance, f"m{n}") for n in range(chance.randint(1, 3))))
    specs = [fleets.odd_task(chance) for _ in range(chance.choice([1, 3, 40]))]
    for spec in specs * chance.randrange(3):
        world.run(spec)
    prices = prices_for(world, *map(ask_of, specs))
    weights = [weight for row in prices.weights for weight in row]
    assert all(0 <= figure < math.inf for figure in [*prices.whole, *weights, prices.cpu_per_mib])
    if prices.holes:
        assert prices.holes.price[0] == 0
        assert all(less <= more + 0.01 for less, more in pairwise(prices.holes.price))


def test_a_survey_tries_only_the_commonest_constraints():
    demand, common = Demand(), Ask(0, 0, 100, expressions=("attribute:rack == a",))
    for number in range(500):
        demand.add(Ask(0, 0, 100, expressions=(f"attribute:host == {number}",)), 1000)
        demand.add(common, 1000)
    survey = take_survey(World(*machines(8)).state.registered("default").table(), demand, 16, 0)
    assert (len(survey.admitted), len(survey.demand), survey.demand[common]) == (65, 64, 500)
