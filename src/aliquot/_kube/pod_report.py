"""Tells the control loop what a Pod's status, and the time that has passed, mean for its task."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from aliquot._control.journal import now
from aliquot._core import lifecycle
from aliquot._core.records import Container, Health, Phase, StopCause, Task
from aliquot._kube.pods import status
from aliquot._kube.pods.shapes import Pod
from aliquot._kube.site import Site
from aliquot._ports.backend import Observer


class PodReport:
    def __init__(self, site: Site, observer: Observer, latest: Callable[[], Task]) -> None:
        self._site, self._observer, self._latest = site, observer, latest
        self._unready_since: dict[str, float] = {}
        self._next_look_s = math.inf

    def _is_wanted(self, task: Task) -> bool:
        """It has been neither stopped nor placed again."""
        current = self._site.state().tasks.get(task.id)
        return bool(current and current.attempt == task.attempt and not task.stop)

    async def fail(self, cause: StopCause, reason: str) -> None:
        if self._is_wanted(task := self._latest()):
            await self._observer.task_failed(task.id, cause, reason)

    async def note_wait(self, why: str) -> None:
        if self._is_wanted(task := self._latest()):
            waiting = (c for c in task.containers if c.phase is Phase.PENDING)
            await self._tell(replace(c, reason=f"Waiting, since {why}") for c in waiting)

    async def _tell(self, containers: Iterable[Container]) -> None:
        """In this order, and in one commit."""
        task = self._latest()
        news = [container for container in containers if container not in task.containers]
        await asyncio.gather(*(self._observer.container_changed(task.id, one) for one in news))

    def _has_come(self, left_s: float) -> bool:
        if left_s > 0:
            self._next_look_s = min(self._next_look_s, left_s)
        return left_s <= 0

    async def read(self, pod: Pod) -> float:
        """Returns in how many seconds the same status would mean something else."""
        self._next_look_s = math.inf
        if disruption := status.disruption(pod):
            await self.fail(*disruption)
        if status.is_about_to_end(pod):
            return math.inf
        await self._tell([*status.changes(self._latest(), pod), *self._health_changes(pod)])
        if not self._latest().stop:
            faults = list(status.start_faults(self._latest(), pod))
            await self._tell(faults)
            if why := faults[0].reason if faults else next(self._unmet_dependencies(), None):
                await self.fail(StopCause.FAILED_TO_START, why)
            elif pod.has_ended:
                await self.fail(StopCause.INFRASTRUCTURE, f"Its Pod has {pod.status.phase.lower()}")
        return self._next_look_s

    def _health_changes(self, pod: Pod) -> Iterator[Container]:
        task = self._latest()
        current = {c.name: c for c in (*task.containers, *status.changes(task, pod))}
        for name, seen in status.statuses(task, pod).items():
            known, check = current[name], task.spec.container(name).health_check
            if task.stop or not check or known.phase is not Phase.RUNNING:
                continue
            health: Health = known.health
            if seen.ready:
                health = "healthy"
                self._unready_since.pop(name, None)
            else:
                since = self._unready_since.setdefault(name, time.monotonic())
                allowed_s = status.unhealthy_after_s(check, was_healthy=health != "unknown")
                if self._has_come(since + allowed_s - time.monotonic()):
                    health = "unhealthy"
            if health != known.health:
                yield replace(known, health=health)

    def _unmet_dependencies(self) -> Iterator[str]:
        task = self._latest()
        waiting = (c for c in task.spec.containers if task.container(c.name).phase is Phase.PENDING)
        for spec, dependency in ((c, one) for c in waiting for one in c.dependencies):
            state = lifecycle.dependency_state(task, dependency)
            started_at = task.container(dependency.container).started_at
            timeout_s = task.spec.container(dependency.container).start_timeout_s
            has_limit = state == "waiting" and started_at and timeout_s
            is_late = has_limit and self._has_come((started_at or 0) + (timeout_s or 0) - now())
            if state == "failed" or is_late:
                yield lifecycle.unmet_dependency(task, spec, dependency, timed_out=bool(is_late))
