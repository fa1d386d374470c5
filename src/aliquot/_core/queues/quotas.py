"""Who owns room and who borrows it.

A task within its queue's quota is an owner. With no quota, any task is that is not preemptible.
"""

from collections import Counter
from collections.abc import Iterator

from aliquot._core.queues.waitlist import rank, ticket_of
from aliquot._core.records import Queue, Task, Ticket
from aliquot._core.state import State

Held = Counter[int | None]


def unused_quota_mib(queue: Queue, held: Held, ticket: Ticket) -> int | None:
    """What is left for this task once those with a better claim on the quota have had theirs."""
    if queue.quota_mib is None:
        return None
    ahead = (
        mib
        for tier, mib in held.items()
        if tier is None or (ticket.preemptible and tier >= ticket.priority)
    )
    return queue.quota_mib - sum(ahead)


def is_owner(queue: Queue, held: Held, ticket: Ticket) -> bool:
    unused_mib = unused_quota_mib(queue, held, ticket)
    return not ticket.preemptible if unused_mib is None else ticket.gpu_mib <= unused_mib


def allowance_mib(queue: Queue, held: Held, ticket: Ticket) -> int | None:
    """The most that the task may take, borrowing included. None for no bound."""
    if queue.quota_mib is None or queue.borrowers == "any":
        return None
    if queue.borrowers == "none":
        return max(0, queue.quota_mib - held.total())
    return None if ticket.preemptible else max(0, queue.quota_mib - held[None])


def evictable(state: State, claimant: Task | None = None) -> Iterator[Task]:
    """The preemptible tasks that borrow, and those that the claimant would push beyond its quota.

    Of the latter, only those that rank after it. Any other would get the room back at once.
    """
    for queue in (one for one in state.queues.values() if state.waitlist.has_preemptible(one.name)):
        tasks = [task for task in state.waitlist.placed(queue.name) if not task.stop]
        found = _beyond_quota(queue, tasks)
        if claimant and ticket_of(claimant).queue == queue.name:
            pushed = _beyond_quota(queue, [*tasks, claimant])
            found |= {key: task for key, task in pushed.items() if rank(task) > rank(claimant)}
        yield from found.values()


def _beyond_quota(queue: Queue, tasks: list[Task]) -> dict[str, Task]:
    beyond, left_mib = {}, -1 if queue.quota_mib is None else queue.quota_mib
    for task in sorted(tasks, key=_claim):
        ticket = ticket_of(task)
        if ticket.preemptible and ticket.gpu_mib > left_mib:
            beyond[task.id] = task
        else:
            left_mib -= ticket.gpu_mib
    return beyond


def _claim(task: Task) -> tuple[bool, int, bool, float, float]:
    ticket = ticket_of(task)
    waits = ticket.placed_at is None
    return ticket.preemptible, -ticket.priority, waits, ticket.placed_at or 0, ticket.queued_at
