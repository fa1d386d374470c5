from collections import Counter

import pytest

from aliquot._core.base import AliquotError
from aliquot._planner.arrivals import draw
from aliquot._planner.records import Job
from aliquot._planner.scenario import make_scenario
from tests.support.plans import milli, node, share, whole

MIX = [milli(100), milli(470), milli(810), whole(), Job("cpu", 1000)]


def demand(scenario, rows):
    return sum(scenario.shapes[row].demand for row in rows)


@pytest.mark.parametrize("seed", range(42, 47))
def test_a_short_list_arrives_whole_and_is_padded_up_to_the_demand(seed):
    scenario = make_scenario([node(8)] * 250, MIX)
    arrivals = draw(scenario, seed, 130)
    assert sorted(arrivals.rows[:5]) == [0, 1, 2, 3, 4]
    assert 2_599_000 < demand(scenario, arrivals.rows) <= 2_600_000
    assert min(Counter(arrivals.rows).values()) > 900
    assert arrivals.node_order != sorted(arrivals.node_order) == list(range(250))


def test_a_long_list_is_thinned_and_repeats_nothing():
    scenario = make_scenario([node(8)], MIX * 100)
    rows = draw(scenario, 42, 100).rows
    assert len(set(rows)) == len(rows)
    assert 7000 < demand(scenario, rows) <= 8000


def test_a_draw_is_tested_by_one_of_its_gpus_as_in_the_paper():
    assert draw(make_scenario([node(10)], [whole(4)]), 42, 130).rows == [0] * 4


def test_a_seed_gives_the_same_arrivals_every_time():
    scenario = make_scenario([node(8)] * 4, MIX)
    assert draw(scenario, 42) == draw(scenario, 42)
    assert draw(scenario, 42).rows != draw(scenario, 43).rows


def test_with_no_demand_everything_stays_as_listed():
    assert draw(make_scenario([node()] * 2, MIX), 42, None)[:2] == ([0, 1, 2, 3, 4], [0, 1])


def test_an_absurd_number_of_arrivals_is_refused():
    with pytest.raises(AliquotError, match=r"--demand: .* about 2,080,000 arrivals"):
        draw(make_scenario([node(8, mib=200_000)], [share(1)]), 42, 130)
