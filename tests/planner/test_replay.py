import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aliquot._planner.placements import as_csv
from aliquot._planner.planning import Question, make_plan
from aliquot._planner.records import Job
from tests.support.plans import POLICIES, during, milli, node, share, whole


def filling(nodes, jobs, policy="aliquot", demand=None, seeds=1):
    question = Question(nodes, jobs, [policy], demand, seeds)
    return make_plan(question, processes=1).plan.policies[0].filling


def placements(nodes, jobs, policy="aliquot", demand=None):
    question = Question(nodes, jobs, [policy], demand, wants_placements=True)
    return as_csv(make_plan(question, processes=1).placements)


def test_a_point_is_the_mean_over_the_arrivals_that_round_to_it():
    curve = filling([node()], [milli(96), milli(4), milli(4), milli(96)]).curve
    assert [point.demand for point in curve] == list(range(21))
    assert curve[10].allocated == 10  # the mean of 9.6, 10.0 and 10.4
    assert [curve[x].allocated for x in (9, 11, 19, 20)] == [0, 10.4, 10.4, 20]


def test_refused_demand_counts_as_arrived():
    found = filling([node()], [milli(600), milli(600), milli(300)])
    assert (found.allocated_at_100, found.allocated_at_end, found.onset) == (60, 90, 120)
    assert (found.curve[-1].demand, found.curve[-1].refused) == (150, 60)


def test_tasks_that_fit_no_empty_node_do_not_bring_the_onset():
    found = filling([node(2)], [whole(4), milli(100)])
    assert (found.onset, found.curve[-1].refused) == (None, 200)


def test_there_is_no_figure_for_a_demand_that_is_not_reached():
    assert filling([node()], [milli(100)], demand=50).allocated_at_100 is None


def test_free_memory_is_usable_fragmented_or_stranded():
    jobs = [milli(700, cpu_milli=1000), milli(100, cpu_milli=1000), milli(100, cpu_milli=3000)]
    point = filling([node(cpu=4000)], jobs).curve[80]
    # Of the 20% that is free, the first has no room, the second could use it, the third lacks CPU.
    assert (point.allocated, point.cpu_allocated, point.memory_allocated) == (80, 50, None)
    assert (point.fragmented, point.stranded) == pytest.approx((20 / 3, 20 / 3), abs=1e-3)


def test_the_rest_of_a_dedicated_card_is_fragmented():
    point = filling([node(2)], [share(300)], "dedicated").curve[-1]
    assert (point.allocated, point.fragmented, point.stranded) == (15, 35, 0)


def test_the_slot_that_no_slice_can_take_is_fragmented():
    sliced = node(model="A100-40GB", mig=True)
    curve = filling([sliced], [whole(profile="1g.5gb")] * 7).curve
    assert (curve[75].fragmented, curve[-1].allocated, curve[-1].fragmented) == (0, 87.5, 12.5)


def test_a_task_larger_than_the_whole_demand_leaves_an_empty_curve():
    found = filling([node()], [whole(8)], demand=130)
    assert (len(found.curve), found.allocated_at_100) == (131, 0)


def test_placements_are_in_the_units_of_openb_and_hold_no_formula():
    jobs = [
        share(1000, "=1+1", cpu_milli=5, models=("@x",)),
        whole(2, "a,b", memory_mib=7, models=("y", "z")),
        share(2500, "late"),
        Job("cpu", cpu_milli=100),
    ]
    nodes = [node(1, "-a", cpu=5, model="@X", mib=3000), node(2, "b", model="Y", mib=6000)]
    assert placements(nodes, jobs).splitlines() == [
        "task,node,gpus,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec",
        "'=1+1,'-a,0,5,0,1,333,'@x",
        '"a,b",b,0|1,0,7,2,1000,y|z',
        "late,,,0,0,1,833,",
        "cpu,b,,100,0,0,0,",
    ]


@pytest.mark.parametrize(
    ("job", "gpu_milli"),
    [
        (share(500, cpu_milli=9), 500),
        (share(2000, cpu_milli=9), 500),
        (share(500, cpu_milli=9, models=("large",)), 125),
        (share(8000, models=("large",)), 2000),
        (whole(profile="1g.6gb", cpu_milli=9), 250),
        (whole(profile="1g.5gb"), 125),
    ],
)
def test_a_refused_part_is_of_the_smallest_card_that_would_do(job, gpu_milli):
    sliced = node(model="A30", cpu=1, mig=True)
    nodes = [node(cpu=1), node(cpu=1, model="large", mib=4000), sliced]
    (row,) = csv.DictReader(io.StringIO(placements(nodes, [job])))
    assert (row["node"], int(row["gpu_milli"])) == ("", gpu_milli)


def test_a_line_break_in_a_name_starts_no_row_of_placements():
    written = placements([node(name="a\r=1")], [whole(name='\t@b\r\n"c"')])
    assert written.splitlines()[1:] == ['"\'@b ""c""",a =1,0,0,0,1,1000,']


def test_a_task_never_counts_for_more_than_the_card_that_it_got():
    nodes = [node(3, model="A30", mig=True), node(mib=72000)]  # as large as the other three
    question = Question(nodes, [whole(**during(0, 60))] * 4, ["dedicated"], None)
    (outcome,) = make_plan(question, processes=1).plan.policies
    assert (outcome.filling.allocated_at_end, outcome.timeline.peak_allocated) == (100, 100)


@pytest.mark.parametrize(
    ("job", "why"),
    [
        (share(1001), "need more of one GPU than the 1000 MiB of the largest"),
        (whole(3), "need more GPUs than the 2 of the largest node"),
        (whole(cpu_milli=1024000), "need more cores than the 8 of the largest node"),
        (whole(memory_mib=101), "need more memory than the 100 MiB of the largest node"),
        (whole(2, cpu_milli=8000), "fit no node even when it is empty"),
    ],
)
def test_a_note_says_why_a_task_fits_nowhere(job, why):
    nodes = [node(2, cpu=1000, memory=100), node(cpu=8000, memory=50)]
    found = make_plan(Question(nodes, [job], demand=None), processes=1).plan
    assert found.notes == [f"Tasks that {why} are refused: {job.name}."]


@pytest.mark.parametrize(("job", "is_noted"), [(milli(500), True), (share(500), False)])
def test_a_note_says_when_unlike_cards_count_the_same(job, is_noted):
    found = make_plan(Question([node(), node(mib=4000)], [job], demand=None), processes=1).plan
    assert any("every card counts the same" in note for note in found.notes) == is_noted


MODELS = st.sampled_from(["a", "b"])
HOST = {
    "cpu_milli": st.integers(0, 4000),
    "memory_mib": st.integers(0, 4000),
    "models": st.lists(MODELS, max_size=2).map(tuple),
}
GPU_JOBS = st.builds(milli, st.integers(100, 999), **HOST) | st.builds(
    whole, st.integers(1, 3), **HOST
)
JOBS = st.tuples(st.lists(GPU_JOBS, min_size=1, max_size=8), st.integers(0, 2)).map(
    lambda drawn: drawn[0] + [Job("cpu", 1500, 500)] * drawn[1]
)
NODES = st.lists(
    st.tuples(st.integers(1, 4), st.integers(1000, 20000), st.integers(1000, 20000), MODELS),
    min_size=1,
    max_size=4,
).map(
    lambda rows: [
        node(gpus, f"n{n}", cpu=cpu, memory=memory, model=model, mib=None)
        for n, (gpus, cpu, memory, model) in enumerate(rows)
    ]
)


@pytest.mark.parametrize("policy", POLICIES)
@settings(max_examples=20)
@given(nodes=NODES, jobs=JOBS)
def test_nothing_is_overbooked_and_nothing_that_fits_is_refused(policy, nodes, jobs):
    answer = make_plan(Question(nodes, jobs, [policy], wants_placements=True), processes=1)
    left = {n.name: [n.cpu_milli, n.memory_mib, [1000] * n.gpus, n.model] for n in nodes}
    allocated = 0
    for row in csv.DictReader(io.StringIO(as_csv(answer.placements))):
        cpu, memory, count, asked = (
            int(row[key]) for key in ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
        )
        taken = 1000 if policy == "dedicated" else asked
        fitting = [
            name
            for name, (free_cpu, free_memory, cards, model) in left.items()
            if cpu <= free_cpu
            and memory <= free_memory
            and sum(free >= taken for free in cards) >= count
            and (not row["gpu_spec"] or model in row["gpu_spec"].split("|"))
        ]
        if not row["node"]:
            assert (fitting, row["gpus"]) == ([], "")
            continue
        assert row["node"] in fitting
        home, indexes = left[row["node"]], {int(n) for n in row["gpus"].split("|") if n}
        assert len(indexes) == count
        home[0] -= cpu
        home[1] -= memory
        for index in indexes:
            home[2][index] -= taken
            assert home[2][index] >= 0
        allocated += count * asked
    found = answer.plan.policies[0].filling
    capacity = 1000 * sum(n.gpus for n in nodes)
    assert found.allocated_at_end == pytest.approx(100 * allocated / capacity, abs=1e-3)
    for point in found.curve:
        assert min(point.fragmented, point.stranded) >= 0
        assert point.allocated + point.fragmented + point.stranded <= 100.001
