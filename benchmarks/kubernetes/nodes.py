"""Nodes with simulated GPUs and no kubelet."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.kube import fake_nodes
from tests.support.kube.agents import ensure_manifests, publish_simulated
from tests.support.kube.real_node import IMAGE
from tests.support.needs import eventually

GPUS = "8xL4"


def node_names(count):
    """A simulated GPU's id follows from its node's name, so every cluster gets the same GPUs."""
    return [f"bench-{number:04}" for number in range(count)]


def add_nodes(fleet, count):
    def add(name):
        fake_nodes.add_node(fleet.plane, name)
        publish_simulated(fleet.plane, name, GPUS)

    ensure_manifests(fleet.plane)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, names := node_names(count)))
    _await_scheduler(fleet, names[-1])


def _await_scheduler(fleet, node):
    """So that no clock runs while kube-scheduler is starting, or learning of the nodes."""
    spec = {
        "containers": [{"name": "main", "image": IMAGE}],
        "nodeSelector": {"kubernetes.io/hostname": node},
    }
    probe = fleet.plane.create(fleet.pods_path, {"metadata": {"name": "probe"}, "spec": spec})
    path = f"{fleet.pods_path}/probe"
    eventually(lambda: "nodeName" in fleet.plane.get(path)["spec"], "kube-scheduler", 300)
    fake_nodes.force_delete(fleet.plane, probe)
