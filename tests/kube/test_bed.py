"""The test bed itself behaves as the other tests take it to."""

from tests.support.kube.fake_nodes import FakeKubelets, add_node, remove_node
from tests.support.kube.real_node import IMAGE
from tests.support.needs import eventually


def create_pod(plane, namespace, node, name, script="true", image=IMAGE):
    spec = {
        "nodeSelector": {"kubernetes.io/hostname": node},
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "containers": [{"name": "main", "image": image, "command": ["sh", "-c", script]}],
    }
    pods = f"/api/v1/namespaces/{namespace}/pods"
    plane.create(pods, {"metadata": {"name": name}, "spec": spec})
    return f"{pods}/{name}"


def status_in(plane, pod, phase):
    def look():
        status = plane.get(pod)["status"]
        return status["phase"] == phase and status

    return eventually(look, f"{pod} to be {phase}")


def test_fake_kubelets_start_end_and_remove_pods(plane, namespace):
    node = f"{namespace}-node"
    add_node(plane, node)
    try:
        with FakeKubelets(plane, [node]) as kubelets:
            failing, deleted = (create_pod(plane, namespace, node, name) for name in "ab")
            assert status_in(plane, failing, "Running")["podIP"]
            kubelets.exit(namespace, "a", 3)
            (container,) = status_in(plane, failing, "Failed")["containerStatuses"]
            assert container["state"]["terminated"]["exitCode"] == 3

            status_in(plane, deleted, "Running")
            plane.delete(deleted)
            eventually(lambda: not plane.get(deleted), "the Pod to go")
    finally:
        remove_node(plane, node)
    assert not plane.get(failing)


def test_a_pod_on_the_real_node_can_be_reached_and_its_log_read(plane, namespace, real_node):
    script = "echo hello | tee /tmp/index.html; exec httpd -f -p 80 -h /tmp"
    pod = create_pod(plane, namespace, real_node.name, "web", script)
    address = status_in(plane, pod, "Running")["podIP"]
    assert eventually(lambda: real_node.fetch(address, 80)) == "hello\n"
    assert eventually(lambda: plane.get(f"{pod}/log")) == "hello\n"
