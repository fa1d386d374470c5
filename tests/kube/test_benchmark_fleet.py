"""The Kubernetes benchmarks run on a tiny fleet, and their audit catches a wrong outcome."""

import contextlib
from functools import partial

import pytest

from aliquot._kube.pods.names import TASK_LABEL
from benchmarks.kubernetes import audit, nodes, rate
from benchmarks.kubernetes.errors import BenchmarkError
from tests.support.kube import fake_nodes

TRIAL = rate.Trial(nodes=2, tasks=7, count=2, connections=3)


@contextlib.contextmanager
def borrowed(plane):
    try:
        yield plane
    finally:
        for name in nodes.node_names(TRIAL.nodes):
            fake_nodes.remove_node(plane, name)


def pod(task, **spec):
    return {"metadata": {"name": task, "labels": {TASK_LABEL: task}}, "spec": spec}


def claim(memory):
    result = {"pool": "node", "device": "gpu", "consumedCapacity": {"memory": memory}}
    return {"status": {"allocation": {"devices": {"results": [result]}}}}


def test_aliquot_and_the_direct_client_get_the_same_pods_bound(plane):
    ours, direct = rate.compare(partial(borrowed, plane), TRIAL)  # raises if they differ
    assert ("aliquot" in ours.cpu_s, "aliquot" in direct.cpu_s) == (True, False)
    ratio = f"| {direct.bound_s / ours.bound_s:.2f} |"
    assert any(line.endswith(ratio) for line in rate.report([(50, TRIAL, ours, direct)]))


@pytest.mark.parametrize(
    ("pods", "fault"),
    [
        ([], "the task a has 0 Pods"),
        ([pod("a", nodeName="node")] * 2, "the task a has 2 Pods"),
        ([pod("a", nodeName="node"), pod("b", nodeName="node")], "should have 0"),
        ([pod("a")], "the Pod a is not bound"),
    ],
)
def test_the_audit_wants_one_bound_pod_for_each_task(pods, fault):
    with pytest.raises(BenchmarkError, match=fault):
        audit.require_one_pod_each(["a"], pods)


def test_the_audit_lets_a_gpu_be_full_and_no_more():
    devices = [{"name": "gpu", "capacity": {"memory": {"value": "2Gi"}}}]
    slices = [{"spec": {"nodeName": "node", "devices": devices}}]
    audit.require_no_overbooking([claim("1Gi"), claim("1024Mi")], slices)
    with pytest.raises(BenchmarkError, match="gpu on node is overbooked in memory"):
        audit.require_no_overbooking([claim("1Gi"), claim("1025Mi")], slices)
