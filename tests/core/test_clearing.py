import random

import pytest

from aliquot._core import room
from aliquot._core.clearing import find_clearing
from tests.support import fleets
from tests.support.world import World


def first_to_have_room(spec, ledgers, leaving):
    """By taking tasks off a copy of each ledger, one at a time."""
    copies = {ledger.instance.id: room.as_it_will_be(ledger, []) for ledger in ledgers}
    for name, copy in copies.items():
        if room.fits(spec, copy, None):
            return name
    for task in leaving:
        copies[task.instance_id].drop(task.id)
        if room.fits(spec, copies[task.instance_id], None):
            return task.instance_id
    return None


@pytest.mark.parametrize("seed", range(6))
def test_no_shortcut_changes_where_a_clearing_is_found(seed):
    chance = random.Random(seed)
    makers = [fleets.plain_instance, fleets.sliced_instance, fleets.odd_instance]
    world = World(*(chance.choice(makers)(chance, f"m{number}") for number in range(6)))
    for _ in range(150):
        world.run(fleets.plain_task(chance, slices=True))
    fleet, tasks = world.state.registered("default"), list(world.state.placed_tasks())
    world.stop(tasks.pop())
    for _ in range(40):
        spec, leaving = fleets.odd_task(chance), chance.sample(tasks, len(tasks) * 2 // 3)
        clearing = find_clearing(spec, fleet, [], leaving, leaving.index)
        assert (clearing and clearing.ledger.instance.id) == first_to_have_room(
            spec, fleet, leaving
        )
