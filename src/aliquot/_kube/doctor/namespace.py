"""Whether the namespace is there, and would admit the agent's Pods."""

from aliquot._core.check import Check
from aliquot._kube.client import Client, KubeError
from aliquot._kube.doctor.wording import unknown
from aliquot._kube.objects import CORE_API, Object

_ENFORCE = "pod-security.kubernetes.io/enforce"


async def namespace_checks(client: Client, *, has_agents: bool) -> list[Check]:
    name = client.namespace
    try:
        namespace = await client.get(f"{CORE_API}/namespaces/{name}", Object)
    except KubeError as error:
        return [unknown("namespace", f"whether {name} exists and admits the agent", error)]
    if namespace is None or namespace.metadata.deletion_timestamp:
        state = "is being deleted" if namespace else "does not exist"
        fix = f"Run `kubectl create namespace {name}`, or name another with --namespace."
        return [Check("namespace", "fail", f"{name} {state}", fix)]
    level = namespace.metadata.labels.get(_ENFORCE)
    return [Check("namespace", "ok", name), await _pod_security_check(client, level, has_agents)]


async def _pod_security_check(client: Client, level: str | None, has_agents: bool) -> Check:
    name = "pod-security"
    try:
        admits = level == "privileged" if level else await _admits_host_paths(client)
    except KubeError as error:
        return unknown(name, "the cluster's default level", error)
    if admits:
        return Check(name, "ok", "the namespace admits the agent's Pods")
    which = f"the level {level}" if level else "the cluster's default level"
    problem = f"{which} refuses the agent's Pods in {client.namespace}"
    fix = f"Run `kubectl label --overwrite namespace {client.namespace} {_ENFORCE}=privileged`."
    # Agents that have published may be running somewhere else.
    return Check(name, "warn" if has_agents else "fail", problem, fix)


async def _admits_host_paths(client: Client) -> bool:
    """The default level is in a file of the API server's, so only a rehearsal shows it."""
    spec = {
        "containers": [{"name": "agent", "image": "aliquot"}],
        "volumes": [{"name": "cdi", "hostPath": {"path": "/var/run/cdi"}}],
    }
    pod = {"metadata": {"generateName": "aliquot-doctor-"}, "spec": spec}
    try:
        await client.request("POST", client.path(CORE_API, "pods"), pod, query={"dryRun": "All"})
    except KubeError as error:
        if "violates PodSecurity" not in str(error):
            raise
        return False
    return True
