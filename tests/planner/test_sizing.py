import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aliquot._planner import bounds
from aliquot._planner.conversion import SHARINGS, card_mib
from aliquot._planner.records import Job
from aliquot._planner.sizing import Quote, fewest, size
from tests.support.plans import during, milli, share, whole


def cards(jobs, model="A100-40GB", **terms):
    return [size(jobs, Quote(model, **terms), sharing).cards for sharing in SHARINGS]


@pytest.mark.parametrize(
    ("jobs", "dedicated_mps_mig"),
    [
        ([share(4000)] * 20, [20, 2, 3]),  # ten to a card, or seven slices of 1g.5gb
        ([share(5000)] * 9, [9, 2, 3]),  # eight to a card, or four slices of 1g.10gb
        ([share(100)] * 49, [49, 2, 7]),  # MPS serves 48 clients
        ([whole(8), whole(2), share(10), Job("cpu", 10**6)], [11, 11, 11]),
        ([milli(250)] * 4 + [milli(999)], [5, 2, 3]),
        ([whole(7, profile="1g.5gb"), whole(profile="1g.6gb")], [2, 1, 2]),
        ([share(10, models=("T4",))], [1, 1, 1]),
    ],
)
def test_the_fewest_cards_for_each_way_of_sharing(jobs, dedicated_mps_mig):
    assert cards(jobs) == dedicated_mps_mig


def test_the_order_of_the_list_does_not_cost_cards():
    assert cards([milli(400)] * 6 + [milli(600)] * 6)[1] == 6


def test_with_times_only_what_overlaps_needs_room():
    jobs = [share(15000, **during(start, 30)) for start in range(0, 100, 10)]
    assert cards(jobs) == [3, 2, 2]
    assert cards([whole(**during(0, 5)), whole(**during(5, 5)), whole(**during(5, 0))]) == [1, 1, 1]


def test_the_cost_is_that_of_the_cards():
    purchase = size([share(12000)] * 3, Quote("L4", 2500.5), "mps")
    assert (purchase.cards, purchase.at_least, purchase.cost) == (3, 3, 7501.5)


@pytest.mark.parametrize(
    ("job", "quote", "sharing", "obstacle"),
    [
        (share(10), Quote("L4"), "mig", "L4 has no MIG"),
        (share(30000, "big"), Quote("L4"), "dedicated", "'big' needs 30000 MiB on one GPU"),
        (share(40300), Quote("A100-40GB"), "mig", "the largest of A100-40GB has 40128 MiB"),
        (whole(4), Quote("L4", 1, 2), "mps", "Raise --cards-per-node"),
    ],
)
def test_what_no_number_of_cards_holds_says_why(job, quote, sharing, obstacle):
    purchase = size([job], quote, sharing)
    assert (purchase.cards, purchase.at_least, purchase.cost) == (None, None, None)
    assert obstacle in purchase.obstacle


@pytest.mark.parametrize("estimate", [lambda n: n, lambda n: 1, lambda n: 3 * n])
@pytest.mark.parametrize("needed", [5000, 5001, 5300])
def test_the_search_is_short_however_wrong_its_estimate(needed, estimate):
    tried = []

    def shortfall(count):
        tried.append(count)
        return estimate(needed - count) if count < needed else 0

    assert fewest(5000, shortfall) == needed
    assert len(tried) == len(set(tried)) <= (3 if estimate(7) == 7 else 25)


def optimum(sizes, loads=()):
    if not sizes:
        return len(loads)
    first, *rest = sizes
    choices = [(*loads, first)] + [
        (*loads[:n], load + first, *loads[n + 1 :])
        for n, load in enumerate(loads)
        if load + first <= 60
    ]
    return min(optimum(rest, choice) for choice in choices)


@settings(max_examples=150)
@given(st.lists(st.integers(1, 60), min_size=1, max_size=7))
def test_no_packing_beats_the_lower_bound(sizes):
    weighings = list(bounds.weigh_shares([share(mib) for mib in sizes], 60))
    bound = bounds.least_cards(weighings, [(row, 1) for row in range(len(sizes))])
    assert sum(sizes) / 60 <= bound <= optimum(sizes)


@settings(max_examples=10)
@given(st.lists(st.integers(1, 23900), min_size=1, max_size=12))
def test_sharing_never_needs_more_cards_than_dedicating(sizes):
    found = [size(list(map(share, sizes)), Quote("A30"), sharing) for sharing in SHARINGS]
    for purchase in found:
        assert sum(sizes) / card_mib("A30") <= purchase.at_least <= purchase.cards <= len(sizes)
