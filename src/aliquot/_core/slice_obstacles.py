"""Says why a card in MIG mode cannot be cut as a task needs, and what would free it."""

from collections import Counter

from aliquot._core.geometry import Geometry, Layout, tally
from aliquot._core.ledger import Ledger
from aliquot._core.machine import Device, MigCard
from aliquot._core.slicing import immovable, layout_of

_FOREIGN = "which Aliquot did not cut and never changes"


def why_no_slices(ledger: Ledger, card: MigCard, wanted: Counter[str]) -> str:
    geometry, fixed = card.geometry, immovable(ledger, card)
    if geometry is None or card.uncuttable or card.sickness:
        return f"gets no new slice ({card.sickness or card.problem or card.uncuttable})"
    # No card holds more of one profile than it has slots, so one more than that says it all.
    names = [
        name
        for name, count in wanted.items()
        if name in geometry.names
        for _ in range(min(count, geometry.slots + 1))
    ]
    if not names:
        return f"has no profile {' or '.join(wanted)}"
    layout = layout_of(fixed)
    if geometry.arrange(names, layout) is not None:
        return f"has room for {tally(names)} only"
    if geometry.arrange([*names, *(position.profile for position in layout)]) is not None:
        return _fragmented(ledger, geometry, fixed, names)
    if not fixed:
        return "cannot hold that many"
    held = tally(position.profile for position in layout)
    foreign = [device for device in fixed if device.slice and not device.slice.on_demand]
    whose = f" ({len(foreign)} of them fixed, {_FOREIGN})" if foreign else ""
    return f"has too little room beside {held}{whose}"


def _fragmented(ledger: Ledger, geometry: Geometry, fixed: list[Device], names: list[str]) -> str:
    def in_the_way(target: Layout) -> list[Device]:
        displaced = geometry.displaced(layout_of(fixed), target)
        return [device for device in fixed if device.seat and device.seat.position in displaced]

    def effort(target: Layout) -> tuple[bool, int, int]:
        moved = in_the_way(target)
        staying = layout_of(device for device in fixed if device not in moved)
        rehoused = geometry.arrange((p.profile for p in layout_of(moved)), staying + target)
        return rehoused is None, sum(len(ledger.grants(device)) for device in moved), len(moved)

    target = min(geometry.layouts(names), key=effort)
    moves = " and ".join(_move(ledger, device) for device in in_the_way(target))
    return f"is fragmented: {', '.join(map(str, target))} would fit if you {moves}"


def _move(ledger: Ledger, device: Device) -> str:
    tasks = {g.task_id: ledger.tasks[g.task_id] for g in ledger.grants(device) if not g.tenant}
    users = [f"task {task.id} ({task.family})" for task in tasks.values()]
    if device.slice and device.slice.used_outside:
        users.append("other processes")
    where = f"the slice {layout_of([device])[0]}"
    if device.slice and device.slice.on_demand:
        return f"move {', '.join(users)} off {where}"
    remove = f"remove {where}, {_FOREIGN}"
    return f"move {', '.join(users)}, and {remove}" if users else remove
