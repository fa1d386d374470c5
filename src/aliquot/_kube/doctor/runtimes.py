"""GPUs and limits reach a container by CDI, which some runtimes drop without an error."""

from collections import defaultdict
from collections.abc import Iterator

from aliquot._core.check import Check
from aliquot._kube.client import Client, KubeError
from aliquot._kube.doctor.fleet import Fleet, FleetNode
from aliquot._kube.doctor.wording import a_few, counted, unknown
from aliquot._kube.objects import Object
from aliquot._kube.releases import CdiDoubt, cdi_doubt

_RUNTIME_CLASS = "/apis/node.k8s.io/v1/runtimeclasses/nvidia"


def runtime_checks(fleet: Fleet) -> Iterator[Check]:
    groups: dict[CdiDoubt | None, list[FleetNode]] = defaultdict(list)
    for node in fleet.judged:
        groups[cdi_doubt(_runtime(node))].append(node)
    for doubt, nodes in groups.items():
        runtimes = a_few(_runtime(node).replace("://", " ") or "the runtime" for node in nodes)
        if doubt is None:
            where = counted(len(nodes), fleet.noun)
            yield Check("runtime", "ok", f"{runtimes} on {where} has CDI on by default")
        else:
            status = fleet.gravity(nodes) if doubt.is_certain else "warn"
            where = a_few(node.name for node in nodes)
            yield Check("runtime", status, f"{runtimes} on {where} {doubt.problem}", doubt.fix)


async def runtime_class_checks(client: Client, fleet: Fleet) -> list[Check]:
    """Agents that have published have found the driver, by whatever way."""
    name = "runtime-class"
    if fleet.with_agent:
        return []
    try:
        if await client.get(_RUNTIME_CLASS, Object):
            return [Check(name, "ok", "nvidia")]
    except KubeError as error:
        return [unknown(name, "whether the RuntimeClass nvidia exists", error)]
    problem = "there is no RuntimeClass nvidia, so the agent's Pods for real GPUs would be refused"
    fix = 'Create it, or set agent.runtimeClassName to "" if NVIDIA\'s runtime is the default.'
    return [Check(name, "warn", problem, fix)]


def _runtime(node: FleetNode) -> str:
    return node.node.status.node_info.container_runtime_version
