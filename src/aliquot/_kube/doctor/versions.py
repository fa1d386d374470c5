"""The API server and the kubelets must have Dynamic Resource Allocation at version v1."""

from collections.abc import Iterator

from aliquot._core.check import Check
from aliquot._kube.client import Client, KubeError, decode
from aliquot._kube.contract import RESOURCE_API
from aliquot._kube.doctor.fleet import Fleet
from aliquot._kube.doctor.wording import a_few, counted
from aliquot._kube.objects import Shape
from aliquot._kube.releases import parse_version

LEAST = (1, 34)
_LEAST = "1.34"
_UNAUTHORISED = 401


class _Version(Shape, frozen=True):
    git_version: str
    emulation_major: str = ""
    emulation_minor: str = ""


async def api_server_check(client: Client) -> Check:
    name = "api-server"
    try:
        version = decode(await client.request("GET", "/version"), _Version)
        is_served = await client.get(RESOURCE_API, Shape) is not None
    except KubeError as error:
        if error.status == _UNAUTHORISED:
            problem = "it does not accept the kubeconfig's credentials"
            return Check(name, "fail", problem, "Log in again, until `kubectl version` works.")
        fix = "Check the kubeconfig's context and the network, until `kubectl version` works."
        return Check(name, "fail", str(error), fix)
    label = f"Kubernetes {version.git_version}"
    emulated = f"{version.emulation_major}.{version.emulation_minor}"
    if parse_version(version.git_version) < LEAST:
        fix = f"Upgrade the cluster to {_LEAST} or later."
        return Check(name, "fail", f"{label} is too old: Aliquot needs {_LEAST}", fix)
    if () < parse_version(emulated) < LEAST:
        problem = f"{label} emulates {emulated}, which is too old: Aliquot needs {_LEAST}"
        return Check(name, "fail", problem, "Take --emulated-version off the control plane.")
    if not is_served:
        fix = "Take resource.k8s.io/v1=false out of kube-apiserver's --runtime-config."
        return Check(name, "fail", f"{label} does not serve resource.k8s.io/v1", fix)
    return Check(name, "ok", label)


def kubelet_checks(fleet: Fleet) -> Iterator[Check]:
    name = "kubelet-version"
    versions = {one.name: one.node.status.node_info.kubelet_version for one in fleet.judged}
    old = [one for one in fleet.judged if () < parse_version(versions[one.name]) < LEAST]
    silent = [node for node, version in versions.items() if not parse_version(version)]
    if old:
        nodes = a_few(f"{one.name} ({versions[one.name]})" for one in old)
        fix = f"Upgrade each GPU node's kubelet to {_LEAST} or later."
        yield Check(name, fleet.gravity(old), f"too old on {nodes}", fix)
    if silent:
        fix = "Check that the kubelet runs there."
        yield Check(name, "warn", f"no version is reported by {a_few(silent)}", fix)
    if not old and not silent:
        nodes = counted(len(versions), fleet.noun)
        yield Check(name, "ok", f"{a_few(versions.values())} on {nodes}")
