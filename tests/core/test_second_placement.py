"""Nodes that others use too, and tasks whose place is refused."""

import pytest
from msgspec.structs import replace

from aliquot._core.node_facts import NodeFacts, Tenant, Usage
from aliquot._core.records import Phase, Refusal, StopCause
from aliquot._core.second_placement import MOST_ATTEMPTS, has_lost_its_room
from aliquot._core.spec import WholeGpus
from tests.support.records import asking
from tests.support.world import World, machines, sharing


def fleet(*card_counts):
    return World(*machines(*card_counts, node=NodeFacts(most_pods=110)))


def move_in(world, name, *sizes_mib):
    """Onto the first card."""
    tenants = tuple(Tenant("team/pod", "gpu-0", size) for size in sizes_mib)
    machine = world.state.ledgers[name].instance.machine
    node = replace(machine.node, others=Usage(tenants))
    world.change_instance(name, machine=replace(machine, node=node))


def refuse(world, task):
    world.scheduler.place_again(world[task], "It was refused")
    world.settle()
    return world[task]


@pytest.mark.parametrize(
    ("tenants", "spec", "fits"),
    [
        ((4000, 2000), sharing(4000), True),
        ((4000, 2000), sharing(4001), False),
        ((None,), sharing(1), False),
        ((1,), asking(WholeGpus(1)), False),
        ((1,) * 48, sharing(1), False),
        ((), asking(WholeGpus(1)), True),
    ],
)
def test_a_tenant_takes_room_as_a_task_would(tenants, spec, fits):
    before, after = fleet(1), fleet(1)
    move_in(before, "m0", *tenants)
    assert isinstance(before.run(spec), Refusal) != fits
    task = after.run(spec)
    move_in(after, "m0", *tenants)
    assert has_lost_its_room(after[task], after.state.ledger_of(task)) != fits


def test_a_tenant_is_never_preempted():
    world = fleet(1)
    move_in(world, "m0", 6000)
    low = world.submit(sharing(4000), preemptible=True)
    world.start(low)
    high = world.submit(sharing(5000), priority=9)
    assert (world.phases(low, high), world.preempted()) == (["running", "queued"], [])


def test_a_task_keeps_its_identity_in_its_new_place_and_frees_the_old_one():
    world = fleet(1, 1)
    task = world.run(sharing(6000))
    move_in(world, task.instance_id, 5000)
    moved = refuse(world, task)
    world.restart()
    assert (moved.attempt, moved.created_at) == (1, task.created_at)
    assert moved.version > task.version
    assert {name: len(one.tasks) for name, one in world.state.ledgers.items()} == {
        task.instance_id: 0,
        moved.instance_id: 1,
    }


def test_a_task_that_was_started_on_an_instance_goes_nowhere_else():
    world = fleet(1, 1)
    task = world.run(sharing(6000))
    world.put(replace(task, is_pinned=True))
    move_in(world, task.instance_id, 5000)
    failed = refuse(world, task)
    assert (failed.instance_id, failed.stop.cause) == (task.instance_id, StopCause.FAILED_TO_START)
    assert "There is no other place" in failed.stop.reason


def test_a_task_is_not_tried_for_ever():
    world = fleet(1)
    task = world.run(sharing(1000))
    stops = [refuse(world, task).stop for _ in range(MOST_ATTEMPTS)]
    assert [stop is not None for stop in stops] == [False] * (MOST_ATTEMPTS - 1) + [True]


def test_a_queued_task_keeps_its_place_in_line_and_gives_back_its_quota():
    world = fleet(1)
    world.quota("q", 6000)
    first, second = world.submit(sharing(6000)), world.submit(sharing(6000))
    move_in(world, "m0", 5000)
    assert refuse(world, first).phase is Phase.QUEUED
    move_in(world, "m0")
    assert world.phases(first, second) == ["pending", "queued"]


def test_a_service_is_not_blamed_for_a_refusal():
    world = fleet(1)
    world.create(sharing(6000))
    (member,) = world.members()
    move_in(world, "m0", 5000)
    assert refuse(world, member).stop.cause is StopCause.INFRASTRUCTURE
    move_in(world, "m0")
    world.carry_out()
    assert [task.phase for task in world.members()] == [Phase.RUNNING]
