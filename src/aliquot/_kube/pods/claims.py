"""The ResourceClaims that ask kube-scheduler for the very devices that a task was placed on."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from aliquot._core.records import Task
from aliquot._core.spec import GpuRequest, Share, WholeGpus
from aliquot._kube import contract
from aliquot._kube.pods import names

_MOST_REQUESTS = 32  # in one claim


class Request(NamedTuple):
    """For one device of one container."""

    claim: int
    name: str
    container: str
    device_id: str
    gpu: GpuRequest


def requests_of(task: Task) -> list[Request]:
    wanted = (
        (f"c{position}-{number}", spec.name, device_id, spec.gpu)
        for position, spec in enumerate(task.spec.containers)
        for number, device_id in enumerate(task.containers[position].device_ids)
        if spec.gpu
    )
    return [Request(index // _MOST_REQUESTS, *request) for index, request in enumerate(wanted)]


def claim_names(task: Task) -> list[str]:
    return [
        names.claim_name(task, number) for number in sorted({r.claim for r in requests_of(task)})
    ]


def claims_of(task: Task) -> Iterator[dict[str, Any]]:
    requests = requests_of(task)
    for number, name in enumerate(claim_names(task)):
        own = [request for request in requests if request.claim == number]
        devices = {"requests": list(map(_request, own)), "config": list(_configs(own))}
        yield {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceClaim",
            "metadata": {"name": name, "labels": {names.TASK_LABEL: task.id}},
            "spec": {"devices": devices},
        }


def _request(request: Request) -> dict[str, Any]:
    pin = f'device.attributes["{contract.DRIVER}"].uuid == {json.dumps(request.device_id)}'
    exactly: dict[str, Any] = {
        "deviceClassName": contract.GPU_CLASS,
        "selectors": [{"cel": {"expression": pin}}],
    }
    match request.gpu:
        case Share(memory_mib):
            exactly["deviceClassName"] = contract.SHARE_CLASS
            exactly["capacity"] = {"requests": {"memory": f"{memory_mib}Mi"}}
        case WholeGpus(profile=str()):
            exactly["deviceClassName"] = contract.SLICE_CLASS
    return {"name": request.name, "exactly": exactly}


def _configs(requests: list[Request]) -> Iterator[dict[str, Any]]:
    for request in requests:
        if isinstance(request.gpu, Share) and request.gpu.compute_percent is not None:
            parameters = {
                "apiVersion": contract.CONFIG_VERSION,
                "kind": contract.SHARE_CONFIG,
                "maxComputePercent": request.gpu.compute_percent,
            }
            opaque = {"driver": contract.DRIVER, "parameters": parameters}
            yield {"requests": [request.name], "opaque": opaque}
