"""Checks the outcome from Kubernetes's own objects. A run that fails this gives no figure."""

from collections import Counter

from aliquot._kube.objects import amount
from aliquot._kube.pods.names import TASK_LABEL
from benchmarks.kubernetes.errors import BenchmarkError
from tests.support.kube.fake_nodes import SLICES


def audit(fleet, task_ids):
    """By the Pod's name, its spec and its claims' specs."""
    pods, claims = fleet.pods(), {claim["metadata"]["name"]: claim for claim in fleet.claims()}
    require_one_pod_each(task_ids, pods)
    nodes = {pod["spec"]["nodeName"] for pod in pods}
    require_no_overbooking(claims.values(), list(_slices_of(fleet.plane, nodes)))
    return {pod["metadata"]["name"]: _specs(pod, claims) for pod in pods}


def _slices_of(plane, nodes):
    """In pages, since thousands of them do not fit in memory as dictionaries."""
    query = {"limit": 200}
    while True:
        page = plane.get(SLICES, **query)
        yield from (one for one in page["items"] if one["spec"]["nodeName"] in nodes)
        if not (rest := page["metadata"].get("continue")):
            return
        query["continue"] = rest


def _specs(pod, claims):
    own = [claims[one["resourceClaimName"]] for one in pod["spec"]["resourceClaims"]]
    return pod["spec"], [claim["spec"] for claim in own]


def require_one_pod_each(task_ids, pods):
    found = Counter(pod["metadata"]["labels"][TASK_LABEL] for pod in pods)
    wanted = Counter(task_ids)
    if odd := next(iter((found - wanted) + (wanted - found)), None):
        raise BenchmarkError(f"the task {odd} has {found[odd]} Pods, and should have {wanted[odd]}")
    if unbound := [pod["metadata"]["name"] for pod in pods if "nodeName" not in pod["spec"]]:
        raise BenchmarkError(f"the Pod {unbound[0]} is not bound")


def require_no_overbooking(claims, slices):
    room = Counter(
        {
            (one["spec"]["nodeName"], device["name"], name): amount(capacity["value"])
            for one in slices
            for device in one["spec"]["devices"]
            for name, capacity in device["capacity"].items()
        }
    )
    for claim in claims:
        if not (allocation := claim["status"].get("allocation")):
            raise BenchmarkError(f"the claim {claim['metadata']['name']} is not allocated")
        for result in allocation["devices"]["results"]:
            for name, used in result["consumedCapacity"].items():
                room[result["pool"], result["device"], name] -= amount(used)
    for (node, device, name), left in room.items():
        if left < 0:
            raise BenchmarkError(f"{device} on {node} is overbooked in {name}, by {-left}")
