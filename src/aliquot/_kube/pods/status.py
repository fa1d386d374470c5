"""What a Pod's status means for its task."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from aliquot._core import lifecycle
from aliquot._core.records import Binding, Container, Phase, StopCause, Task
from aliquot._core.spec import ContainerSpec, HealthCheck
from aliquot._kube.objects import condition
from aliquot._kube.pods import names, roles
from aliquot._kube.pods.shapes import ContainerStatus, Pod, Terminated

_PULL, _START = "CannotPullContainerError", "CannotStartContainerError"
# The kubelet would keep trying, where ECS gives up.
_START_FAULTS = {
    "ErrImagePull": _PULL,
    "ImagePullBackOff": _PULL,
    "ErrImageNeverPull": _PULL,
    "InvalidImageName": _PULL,
    "ImageInspectError": _PULL,
    "RegistryUnavailable": _PULL,
    "SignatureValidationFailed": _PULL,
    "CreateContainerConfigError": "ResourceInitializationError",
    "CreateContainerError": "CannotCreateContainerError",
    "RunContainerError": _START,
}
_PASSING_TROUBLES = ("pull QPS exceeded", "failed to sync secret cache")
_UNTRACED = "ContainerStatusUnknown"  # its exit code is made up


class Failure(NamedTuple):
    cause: StopCause
    reason: str


def statuses(task: Task, pod: Pod) -> dict[str, ContainerStatus]:
    """By the task's own names, for the containers that have one."""
    found = {status.name: status for status in pod.containers}
    return {own: found[name] for own, name in names.container_names(task).items() if name in found}


def is_about_to_end(pod: Pod) -> bool:
    """The kubelet may tell of the exits a moment before it tells why the Pod has ended."""
    main = pod.status.container_statuses
    is_quiet = not any(status.state.running for status in pod.containers)
    return bool(main) and is_quiet and not pod.has_ended and all(s.state.terminated for s in main)


def disruption(pod: Pod) -> Failure | None:
    """What Kubernetes, or one of its users, has done to the Pod."""
    target = condition(pod.status.conditions, "DisruptionTarget")
    if pod.status.phase == "Failed" and pod.status.reason:
        why = f"{pod.status.reason}: {pod.status.message}"
        if _is_rejected(pod):
            return Failure(StopCause.FAILED_TO_START, f"{_START}: {why}")
    elif target and target.status == "True" and (pod.is_deleted or pod.status.phase == "Failed"):
        why = f"{target.reason}: {target.message}"
    elif pod.is_deleted:
        return Failure(StopCause.INFRASTRUCTURE, "Its Pod was deleted")
    else:
        return None
    return Failure(StopCause.INFRASTRUCTURE, f"Its Pod was evicted ({why.strip().rstrip('.:')})")


def _is_rejected(pod: Pod) -> bool:
    """By its kubelet, for what it asks and not for the node's own troubles."""
    has_run = any(status.container_id for status in pod.containers)
    is_its_fault = pod.status.reason not in ("Evicted", "NodeShutdown")
    return pod.status.message.startswith("Pod was rejected") and is_its_fault and not has_run


def changes(task: Task, pod: Pod) -> Iterator[Container]:
    """Starts come first, and then ends in their order, so that the right one ends the task."""
    ends = []
    for name, status in statuses(task, pod).items():
        known, spec = task.container(name), task.spec.container(name)
        if known.phase is Phase.STOPPED:
            continue
        end = _end(task, spec, status, pod)
        started_at = _start(status, end)
        if started_at and known.phase is Phase.PENDING:
            yield (known := _started(known, spec, status, max(started_at, task.placed_at)))
        if known.phase is Phase.RUNNING and pod.status.pod_ip not in ("", known.address):
            yield (known := replace(known, address=pod.status.pod_ip))
        if end and (known.started_at or end.reason != _UNTRACED):
            is_sidecar = roles.role_of(task.spec, name) == "sidecar"
            ends.append((_seconds(end.finished_at) or 0, is_sidecar, _ended(known, end)))
    yield from (container for *_, container in sorted(ends, key=lambda end: end[:2]))


def _seconds(moment: datetime | None) -> float | None:
    return (moment.timestamp() or None) if moment else None  # a runtime writes "never" as 1970


def _end(task: Task, spec: ContainerSpec, status: ContainerStatus, pod: Pod) -> Terminated | None:
    """The kubelet restarts a sidecar. For one that is essential, its first exit counts."""
    state, earlier = status.state, status.last_state.terminated
    if roles.role_of(task.spec, spec.name) != "sidecar":
        return state.terminated
    if spec.essential or _holds_others_up(task, spec):
        return earlier or state.terminated
    return (state.terminated or earlier) if pod.has_ended else None


def _holds_others_up(task: Task, spec: ContainerSpec) -> bool:
    return any(
        task.container(other.name).phase is Phase.PENDING and dependency.condition == "healthy"
        for other in task.spec.containers
        for dependency in other.dependencies
        if dependency.container == spec.name
    )


def _start(status: ContainerStatus, end: Terminated | None) -> float | None:
    run = end or status.state.running or status.state.terminated or status.last_state.terminated
    return None if not run or (end and end.reason == "StartError") else _seconds(run.started_at)


def _started(
    known: Container, spec: ContainerSpec, status: ContainerStatus, at: float
) -> Container:
    return replace(
        known,
        phase=Phase.RUNNING,
        runtime_id=status.container_id.rpartition("://")[2] or None,
        bindings=tuple(
            Binding(port.container_port, port.host_port, port.transport)
            for port in spec.ports
            if port.host_port
        ),
        started_at=at,
        reason=None,
    )


def _ended(known: Container, end: Terminated) -> Container:
    finished_at = _seconds(end.finished_at)
    stopped = replace(
        known,
        phase=Phase.STOPPED,
        finished_at=finished_at and max(finished_at, known.started_at or 0),
    )
    if known.started_at is None:
        return replace(stopped, reason=f"{_START}: {end.message or end.reason}")
    if end.reason == _UNTRACED:
        return replace(stopped, reason="The kubelet has lost track of the container")
    reason = lifecycle.OUT_OF_MEMORY if end.reason == "OOMKilled" else None
    return replace(stopped, exit_code=end.exit_code, reason=reason)


def start_faults(task: Task, pod: Pod) -> Iterator[Container]:
    """The containers that cannot start, each with the reason."""
    for name, status in statuses(task, pod).items():
        known, waiting = task.container(name), status.state.waiting
        if known.phase is not Phase.PENDING or not waiting or waiting.reason not in _START_FAULTS:
            continue
        if not any(trouble in waiting.message for trouble in _PASSING_TROUBLES):
            yield replace(known, reason=f"{_START_FAULTS[waiting.reason]}: {waiting.message}")


def unhealthy_after_s(check: HealthCheck, *, was_healthy: bool) -> float:
    """For how long a container may be unready. A kubelet that restarts makes all so for a while."""
    if was_healthy:
        return check.interval_s + check.timeout_s
    return check.start_period_s + check.retries * check.interval_s + check.timeout_s
