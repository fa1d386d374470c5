"""What Aliquot's policy does with what it has learnt."""

import pytest
from msgspec.structs import replace

from aliquot._core.attributes import ZONE
from aliquot._core.packing.ask import Ask
from aliquot._core.packing.demand import Demand
from aliquot._core.packing.priced import LEAST_GPUS, Priced
from aliquot._core.packing.pricing import work_out
from aliquot._core.records import Cluster, Refusal
from aliquot._core.spec import Placing, Share, Strategy, WholeGpus
from tests.support.records import asking, card, instance, mig_ledger
from tests.support.world import World, machines, sharing

ROOMY = {"cpu_units": 10**6, "memory_mib": 10**6}


def fleet_of(*instances, pricer=None):
    policy = Priced(pricer) if pricer else Priced()
    return World(*instances, policy=policy), policy


def learn(world, *specs, times=20):
    """They come and go, and leave the fleet empty."""
    for task in [world.run(spec) for spec in specs * times]:
        world.exit(task)


def card_of(task):
    return task.instance_id, task.containers[0].device_ids


def only_on(name, spec):
    return replace(spec, placing=Placing((f"ec2InstanceId == {name}",)))


def test_a_share_leaves_a_hole_for_the_task_that_would_fill_it():
    """The tightest GPU would take the 3000 into the 4000 that a commoner task fills exactly."""
    world, _ = fleet_of(*machines(*[8] * 12, **ROOMY))
    learn(world, sharing(6000), sharing(4000), sharing(4000), times=30)
    tight = world.run(only_on("m0", sharing(6000)))
    loose = world.run(only_on("m1", sharing(3000)))
    assert card_of(world.run(sharing(3000))) == card_of(loose) != card_of(tight)


def test_with_no_history_the_same_share_takes_the_tightest_gpu():
    world, _ = fleet_of(*machines(*[8] * 12, **ROOMY))
    tight = world.run(only_on("m0", sharing(6000)))
    world.run(only_on("m1", sharing(3000)))
    assert card_of(world.run(sharing(3000))) == card_of(tight)


@pytest.mark.parametrize("field", ["cpu_units", "memory_mib"])
def test_a_task_with_no_gpu_does_not_strand_the_gpus_of_a_node(field):
    tight, ample = ({**ROOMY, field: amount} for amount in (9000, 40_000))
    world, _ = fleet_of(*machines(*[8] * 8, **tight), instance(card(), name="ample", **ample))
    asked = {"cpu_units": "cpu_units", "memory_mib": "memory_reservation_mib"}[field]
    learn(world, asking(WholeGpus(1), **{asked: 1000}))
    assert world.run(asking(None, **{asked: 8500})).instance_id == "ample"


def test_a_task_that_takes_any_node_leaves_those_that_others_insist_on():
    wanted = [replace(one, attributes=((ZONE, "a"),)) for one in machines(8, 8, 8, **ROOMY)]
    world, _ = fleet_of(*wanted, *machines(*[8] * 12, **ROOMY)[3:])
    picky = replace(asking(WholeGpus(1)), placing=Placing((f"attribute:{ZONE} == a",)))
    assert world.run(asking(WholeGpus(1))).instance_id == "m0"
    learn(world, picky)
    homes = {world.run(asking(WholeGpus(1))).instance_id for _ in range(30)}
    assert not homes & {"m0", "m1", "m2"}


def test_a_small_share_leaves_the_only_cards_that_large_ones_fit():
    large = [instance(card(0, 40_000), card(1, 40_000), name=f"big{n}", **ROOMY) for n in range(8)]
    world, _ = fleet_of(*large, *machines(*[8] * 4, **ROOMY))
    learn(world, sharing(18_000), sharing(4000), times=15)
    world.run(sharing(18_000))
    assert {world.run(sharing(4000)).instance_id[0] for _ in range(10)} == {"m"}


@pytest.mark.parametrize(("wanted", "start"), [("2g.10gb", 6), ("3g.20gb", 2)])
def test_a_slice_is_cut_where_it_spares_the_profile_that_is_in_demand(wanted, start):
    cards = [mig_ledger(*[{}] * 8, name=f"m{number}").instance for number in range(2)]
    world, _ = fleet_of(*cards, mig_ledger({0: "2g.10gb"}, name="last").instance)
    learn(world, only_on("m0", asking(WholeGpus(1, wanted))), times=16)
    (seat,) = world.run(only_on("last", asking(WholeGpus(1, "1g.10gb")))).containers[0].seats
    assert seat.position.start == start


def test_shares_take_the_large_cards_where_whole_gpus_would_waste_them():
    large = [instance(card(0, 20_000), card(1, 20_000), name=f"big{n}", **ROOMY) for n in range(20)]
    world, _ = fleet_of(*machines(*[2] * 60, **ROOMY), *large)
    learn(world, sharing(5000), sharing(5000), asking(WholeGpus(1)), times=11)
    assert {world.run(sharing(5000)).instance_id[0] for _ in range(8)} == {"b"}
    assert world.run(asking(WholeGpus(1))).instance_id[0] == "m"


def test_the_few_hosts_with_most_cpu_are_opened_last():
    usual = machines(*[8] * 6, cpu_units=96_000, memory_mib=10**6)
    world, _ = fleet_of(*usual, instance(*map(card, range(8)), name="top", **ROOMY))
    homes = {world.run(asking(WholeGpus(1), cpu_units=11_000)).instance_id for _ in range(40)}
    assert "top" not in homes


def test_a_strategy_wins_over_the_prices():
    world, policy = fleet_of(*machines(*[8] * 6, **ROOMY))
    learn(world, sharing(5000))
    spread = replace(sharing(5000), placing=Placing(strategies=(Strategy("spread"),), group="web"))
    assert policy.prices("default").holes
    assert len({world.run(spread).instance_id for _ in range(6)}) == 6
    assert len({world.run(sharing(5000)).instance_id for _ in range(6)}) == 6  # the half-full cards


def test_a_small_host_is_never_priced():
    world, policy = fleet_of(*machines(LEAST_GPUS - 1, **ROOMY))
    learn(world, sharing(3000), times=40)
    assert policy.prices("default").holes is None


def test_tasks_are_placed_while_prices_are_awaited_and_only_one_survey_is_out():
    orders = []
    world, policy = fleet_of(*machines(*[8] * 6, **ROOMY), pricer=lambda *o: orders.append(o))
    assert not any(isinstance(world.run(sharing(3000)), Refusal) for _ in range(100))
    ((survey, deliver),) = orders
    assert (sum(survey.demand.values()), policy.prices("default").holes) == (2, None)
    deliver(work_out(survey))
    assert policy.prices("default").holes


def test_prices_for_a_state_that_has_since_been_reloaded_are_dropped():
    orders = []
    world, policy = fleet_of(*machines(*[8] * 6, **ROOMY), pricer=lambda *o: orders.append(o))
    learn(world, sharing(3000))
    world.restart()
    world.run(sharing(3000))
    survey, deliver = orders[0]
    deliver(work_out(survey))
    assert policy.prices("default").holes is None


def test_a_new_server_learns_from_the_stored_tasks():
    world, _ = fleet_of(*machines(*[8] * 6, **ROOMY))
    world.put(Cluster("default"))
    learn(world, sharing(3000, cpu_units=600))
    world.restart()
    (policy := Priced()).recall(world.state)
    prices = policy.prices("default")
    assert (prices.cpu_per_mib, prices.turnover) == (pytest.approx(0.2), 1)


def test_services_and_queues_count_as_demand_once_for_each_task():
    surveys = []

    def at_once(survey, deliver):
        surveys.append(survey)
        deliver(None)

    world, _ = fleet_of(*machines(*[8] * 2, **ROOMY), pricer=at_once)
    world.create(asking(WholeGpus(8)), 2)
    for _ in range(6):
        world.submit(asking(Share(1000)))
        world.wait(700)
    assert sorted(surveys[-1].demand.values()) == [2, 6]


def test_a_client_that_keeps_trying_one_task_counts_once():
    demand, large, small = Demand(), Ask(0, 0, gpus=8), Ask(0, 0, 1000)
    for _ in range(2):
        for _ in range(50):
            demand.add(large, 8, is_refused=True)
        demand.add(small, 8)
    assert demand.counts == {large: 2, small: 2}


def test_old_demand_is_forgotten_and_its_shapes_are_bounded():
    demand = Demand()
    for ask in [Ask(0, 0, 1)] * 1000 + [Ask(0, 0, 2)] * 1000:
        demand.add(ask, 8)
    assert demand.counts == {Ask(0, 0, 2): 1000}
    for mib in range(1, 5000):
        demand.add(Ask(0, 0, mib), 10**6)
    assert len(demand.counts) == len(demand) == 1024


def test_a_cluster_with_no_instances_left_is_forgotten():
    world, policy = fleet_of(*machines(8, 8, **ROOMY))
    learn(world, sharing(3000))
    for name in ("m0", "m1"):
        world.change_instance(name, status="deregistered")
    assert policy.prices("default").holes
    policy.prices("another")
    assert policy.prices("default").holes is None


def test_fixed_slices_in_demand_are_used_before_any_is_cut():
    fixed = mig_ledger(*[dict.fromkeys(range(7), "1g.5gb")] * 8, name="fixed").instance
    world, _ = fleet_of(*(mig_ledger(*[{}] * 8, name=f"m{n}").instance for n in range(3)), fixed)
    homes = {world.run(asking(WholeGpus(1, "1g.5gb"))).instance_id for _ in range(56)}
    assert homes == {"fixed"}
