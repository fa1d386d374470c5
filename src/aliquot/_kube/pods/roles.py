"""Which containers of a task are init containers and sidecars, and in what order they start."""

from typing import Literal

from aliquot._core.spec import ContainerSpec, TaskSpec

Role = Literal["init", "sidecar", "main"]


def role_of(spec: TaskSpec, name: str) -> Role:
    conditions = spec.awaited_as(name)
    return "init" if "succeeded" in conditions else "sidecar" if conditions else "main"


def start_order(spec: TaskSpec) -> list[ContainerSpec]:
    """Of those that others wait for. A sidecar goes first, since an init container blocks."""
    waiting = [c for c in spec.containers if role_of(spec, c.name) != "main"]
    waiting.sort(key=lambda container: role_of(spec, container.name) == "init")
    started: dict[str, ContainerSpec] = {}
    while waiting:
        ready = next(c for c in waiting if all(d.container in started for d in c.dependencies))
        started[ready.name] = waiting.pop(waiting.index(ready))
    return list(started.values())
