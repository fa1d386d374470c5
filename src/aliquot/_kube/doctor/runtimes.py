"""GPUs and limits reach a container by CDI, which some runtimes drop without an error."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from aliquot._core.check import Check
from aliquot._kube.doctor.fleet import Fleet, FleetNode
from aliquot._kube.doctor.versions import parse_version
from aliquot._kube.doctor.wording import a_few, counted


class _Doubt(NamedTuple):
    is_certain: bool
    problem: str
    fix: str


_IGNORED = "ignores CDI without an error, so containers start without their GPU or its limits"
_OLD_CONTAINERD = _Doubt(
    True, _IGNORED, "Upgrade to containerd 2, or to 1.7.2 or later with enable_cdi = true."
)
_OLD_CRI_O = _Doubt(True, _IGNORED, "Upgrade CRI-O to the kubelet's minor version.")
_OPTIONAL = _Doubt(
    False,
    "ignores CDI without an error unless enable_cdi is set, which cannot be seen from here",
    "On the node, `containerd config dump | grep enable_cdi` must say true. Or use containerd 2.",
)
_UNKNOWN = _Doubt(
    False,
    "is not known to honour CDI",
    "Use containerd 2 or CRI-O, or check that a task there sees its GPU.",
)


def runtime_checks(fleet: Fleet) -> Iterator[Check]:
    groups: dict[_Doubt | None, list[FleetNode]] = defaultdict(list)
    for node in fleet.judged:
        groups[_doubt_about(_runtime(node))].append(node)
    for doubt, nodes in groups.items():
        runtimes = a_few(_runtime(node).replace("://", " ") or "the runtime" for node in nodes)
        if doubt is None:
            where = counted(len(nodes), fleet.noun)
            yield Check("runtime", "ok", f"{runtimes} on {where} has CDI on by default")
        else:
            status = fleet.gravity(nodes) if doubt.is_certain else "warn"
            where = a_few(node.name for node in nodes)
            yield Check("runtime", status, f"{runtimes} on {where} {doubt.problem}", doubt.fix)


def _runtime(node: FleetNode) -> str:
    return node.node.status.node_info.container_runtime_version


def _doubt_about(runtime: str) -> _Doubt | None:
    """The least versions are the first that read CDI devices from the kubelet's own CRI field."""
    name, _, text = runtime.partition("://")
    version = parse_version(text)
    if version and name == "containerd":
        return _OLD_CONTAINERD if version < (1, 7, 2) else _OPTIONAL if version < (2,) else None
    if version and name == "cri-o":
        return _OLD_CRI_O if version < (1, 28) else None
    return _UNKNOWN
