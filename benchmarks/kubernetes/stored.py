"""What a server has stored in the cluster."""

import msgspec

from aliquot._core.records import Instance, Task
from aliquot._kube.pods import claims, manifest
from aliquot._kube.state import pages

_SETTINGS = manifest.PodSettings(tolerated=("nvidia.com/gpu",))  # as `aliquot serve` has them


def state_pages(fleet):
    found = fleet.plane.items(f"/apis/aliquot.dev/v1/namespaces/{fleet.namespace}/statepages")
    return [msgspec.convert(one["spec"], pages.Page) for one in found]


def placed_tasks(fleet):
    """Each with its node's name, in the order of their creation."""
    records = pages.replay(state_pages(fleet))[0].values()
    nodes = {one.id: one.machine.name for one in records if isinstance(one, Instance)}
    tasks = sorted((one for one in records if isinstance(one, Task)), key=lambda t: t.created_at)
    return [(task, nodes[task.instance_id]) for task in tasks]


def objects_of(task, node):
    """The claims and the Pod that the server made for it."""
    return list(claims.claims_of(task)), manifest.pod_of(task, node, _SETTINGS)
