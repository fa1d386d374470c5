import pytest
from msgspec.structs import replace

from aliquot._control.journal import Journal
from aliquot._control.registration import Home, refuse_other_mode, register
from aliquot._control.turns import new_scheduler
from aliquot._core.base import AliquotError
from aliquot._core.records import Cluster, Phase
from aliquot._core.turn import Pace
from tests.support.memory_store import MemoryStore
from tests.support.records import asking, card, instance, task


def started(machines, *stored, cluster="default"):
    journal = Journal(MemoryStore(*stored))
    register(journal, new_scheduler(journal, Pace(0, 600)), machines, Home(cluster, ""))
    return journal.state


def test_a_start_makes_the_default_cluster_and_the_one_that_the_machine_joins():
    state = started({"one": instance().machine}, Cluster("default", 1.0), cluster="lab")
    assert state.clusters == {"default": Cluster("default"), "lab": Cluster("lab")}
    assert state.ledgers["one"].instance.cluster == "lab"


@pytest.mark.parametrize(
    ("before", "after"), [("draining", "draining"), ("deregistered", "active")]
)
def test_a_returning_machine_has_its_new_inventory_and_stays_draining(before, after):
    machine = instance(card()).machine
    known = started({"one": machine}, instance(status=before)).ledgers["one"].instance
    assert (known.machine, known.status) == (machine, after)


def test_a_machine_that_is_gone_is_deregistered_and_its_tasks_are_stopped():
    state = started({"new": instance().machine}, instance(), task(asking(None)))
    assert [ledger.instance.id for ledger in state.all_registered()] == ["new"]
    assert "deregistered" in state.tasks["task"].stop.reason


@pytest.mark.parametrize("dry_run", [True, False])
def test_an_instance_added_through_the_api_lasts_as_long_as_the_dry_run(dry_run):
    added = replace(instance(dry_run=True), self_registered=False)
    state = started({"new": instance(dry_run=dry_run).machine}, added)
    assert state.ledgers["one"].instance.is_registered == dry_run


@pytest.mark.parametrize(("was_dry", "word"), [(True, "with"), (False, "without")])
def test_only_unfinished_tasks_tie_a_state_directory_to_its_mode(was_dry, word):
    def start(phase, dry_run):
        store = MemoryStore(instance(dry_run=was_dry), task(asking(None), phase=phase))
        refuse_other_mode(Journal(store), dry_run=dry_run)

    start(Phase.RUNNING, was_dry)
    start(Phase.STOPPED, not was_dry)
    with pytest.raises(AliquotError, match=f"started {word} --dry-run"):
        start(Phase.RUNNING, not was_dry)
