import pytest

from aliquot._core.base import AliquotError
from aliquot._planner.arrivals import in_order
from aliquot._planner.records import Job
from aliquot._planner.replay import replay
from aliquot._planner.scenario import make_scenario
from tests.support.plans import milli, node, share, whole

SLICED = node(2, model="A100-40GB", mib=None, mig=True)


def spots(nodes, jobs, policy="aliquot"):
    scenario = make_scenario(nodes, jobs)
    return [step.spot for step in replay(scenario, policy, in_order(scenario))]


def test_thousandths_make_every_card_the_same_size():
    scenario = make_scenario([node(2, mib=16000), node(1, mib=None)], [milli(250), whole(2)])
    assert scenario.capacity == 3000
    assert [shape.demand for shape in scenario.shapes] == [250, 2000]


def test_a_whole_gpu_counts_as_the_smallest_card_that_it_accepts():
    nodes = [node(3, model="small", mib=1000), node(1, model="large", mib=5000)]
    scenario = make_scenario(nodes, [share(10), whole(), whole(models=("LARGE",))])
    assert [shape.demand for shape in scenario.shapes] == [10, 1000, 5000]


def test_a_slice_demands_its_part_of_the_card():
    scenario = make_scenario([SLICED], [whole(3, profile="2g.10gb")])
    assert scenario.shapes[0].demand / scenario.capacity == 3 / 8


def test_jobs_that_need_the_same_have_one_spec():
    jobs = [share(10, "a", start_s=1, models=("x",)), share(10, "b", models=("X", "X")), share(11)]
    scenario = make_scenario([node(), node(model="Y")], jobs)
    assert scenario.specs[0] is scenario.specs[1] is not scenario.specs[2]
    dedicated = scenario.under("dedicated")
    assert dedicated.specs[0] is dedicated.specs[1]


@pytest.mark.parametrize("model", ["a], b", "x or agentConnected == true", "'\"", "m1", "Straße"])
def test_a_model_is_matched_as_text_in_any_case(model):
    nodes = [node(model=model), node(model="other")]
    found = spots(nodes, [whole(models=(model.upper(),))] * 2)
    assert [spot and spot.node for spot in found] == [0, None]


def test_thousandths_beside_mib_become_mib_where_that_is_one_size():
    nodes = [node(model="a", mib=2000), node(model="b", mib=4000)]
    scenario = make_scenario(nodes, [share(5), milli(250, models=("b",))])
    assert scenario.specs[1].share_mib == 1000
    with pytest.raises(AliquotError, match=r"'milli' asks for 250 thousandths.*2000 to 4000 MiB"):
        make_scenario(nodes, [share(5), milli(250)])


@pytest.mark.parametrize(
    ("nodes", "jobs", "message"),
    [
        ([node(name="old", mib=None)], [share(5)], "'old' does not say how much memory"),
        ([node(model="L4", mig=True)], [share(5)], "slices of the model 'L4' are not known"),
        ([node(0)], [share(5)], "No node has a GPU"),
        ([node()], [Job("cpu", 1000)], "No task asks for a GPU"),
        ([node(mib=1 + n) for n in range(301)], [share(5)], "301 different pairs"),
    ],
)
def test_what_cannot_be_planned_says_why(nodes, jobs, message):
    with pytest.raises(AliquotError, match=message):
        make_scenario(nodes, jobs)


def test_dedicated_gives_a_share_a_whole_card_that_is_large_enough():
    nodes = [node(mib=1000), node(mib=4000)]
    found = spots(nodes, [share(2000), share(2000), share(10), share(10)], "dedicated")
    assert [spot and spot.node for spot in found] == [1, None, 0, None]


def test_slices_are_cut_on_demand_and_not_at_all_when_dedicated():
    jobs = [whole(profile="1g.5gb")] * 15
    assert sum(map(bool, spots([SLICED], jobs))) == 14
    assert sum(map(bool, spots([SLICED], jobs, "dedicated"))) == 2


def test_a_node_without_limits_takes_any_cpu_and_memory():
    jobs = [share(10, cpu_milli=10**7, memory_mib=10**8)] * 3
    assert [spot.node for spot in spots([node(cpu=1, memory=1), node()], jobs)] == [1, 1, 1]
