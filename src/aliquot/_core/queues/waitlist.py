"""The tasks of every queue, indexed so that a turn's cost does not grow with a queue's length."""

import bisect
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from aliquot._core.records import Phase, Task, Ticket
from aliquot._core.spec import ContainerSpec, TaskSpec

Rank = tuple[int, bool, float, str]


class LineKey(NamedTuple):
    """Tasks that agree in all this are alike to the scheduler: if one must wait, all must."""

    cluster: str
    queue: str
    priority: int
    preemptible: bool
    gpu_mib: int
    needs: TaskSpec


def ticket_of(task: Task) -> Ticket:
    assert task.ticket, "only for a task of a queue"
    return task.ticket


def rank(task: Task) -> Rank:
    """The lowest goes first."""
    ticket = ticket_of(task)
    return -ticket.priority, ticket.preemptible, ticket.queued_at, task.id


def _needs(spec: TaskSpec) -> TaskSpec:
    """What placement reads. Jobs of one kind differ in their commands and variables."""
    containers = (
        ContainerSpec(
            c.name,
            c.image,
            user=c.user,
            cpu_units=c.cpu_units,
            memory_reservation_mib=c.memory_reservation_mib or c.memory_limit_mib,
            gpu=c.gpu,
            ports=c.ports,
        )
        for c in spec.containers
    )
    return replace(spec, containers=tuple(containers))


class Waitlist:
    def __init__(self) -> None:
        self.lines: dict[LineKey, list[Task]] = {}  # each in order of rank
        self.latest_at = 0.0
        self._keys: dict[str, LineKey] = {}
        self._placed: dict[str, dict[str, Task]] = {}
        self._held_mib: dict[str, Counter[int | None]] = {}
        self._preemptible = Counter[str]()  # placed tasks, by queue

    def update(self, earlier: Task | None, task: Task) -> None:
        if earlier and earlier.ticket and not earlier.is_finished:
            self._remove(earlier, earlier.ticket)
        if task.ticket and not task.is_finished:
            self._add(task, task.ticket)

    def _add(self, task: Task, ticket: Ticket) -> None:
        self.latest_at = max(self.latest_at, ticket.queued_at)
        if task.phase is Phase.QUEUED:
            needs = _needs(task.spec)
            key = LineKey(
                task.cluster,
                ticket.queue,
                ticket.priority,
                ticket.preemptible,
                ticket.gpu_mib,
                needs,
            )
            self._keys[task.id] = key
            bisect.insort(self.lines.setdefault(key, []), task, key=rank)
        else:
            self._placed.setdefault(ticket.queue, {})[task.id] = task
            self._held_mib.setdefault(ticket.queue, Counter())[tier(ticket)] += ticket.gpu_mib
            self._preemptible[ticket.queue] += ticket.preemptible

    def _remove(self, task: Task, ticket: Ticket) -> None:
        if key := self._keys.pop(task.id, None):
            line = self.lines[key]
            del line[bisect.bisect_left(line, rank(task), key=rank)]
            if not line:
                del self.lines[key]
        else:
            del self._placed[ticket.queue][task.id]
            self._held_mib[ticket.queue] -= Counter({tier(ticket): ticket.gpu_mib})
            self._preemptible[ticket.queue] -= ticket.preemptible

    def key_of(self, task: Task) -> LineKey | None:
        return self._keys.get(task.id)

    def tasks(self) -> Iterator[Task]:
        """Those that wait."""
        for line in self.lines.values():
            yield from line

    def waiting_count(self, queue: str) -> int:
        return sum(len(line) for key, line in self.lines.items() if key.queue == queue)

    def placed(self, queue: str) -> list[Task]:
        return list(self._placed.get(queue, {}).values())

    def has_preemptible(self, queue: str) -> bool:
        """Among its placed tasks."""
        return self._preemptible[queue] > 0

    def held_mib(self, queue: str) -> Counter[int | None]:
        """The GPU memory that its placed tasks hold, by tier."""
        return self._held_mib.get(queue, Counter()).copy()


def tier(ticket: Ticket) -> int | None:
    """A quota is filled first by the tasks that are not preemptible (None), then by priority."""
    return ticket.priority if ticket.preemptible else None
