"""What the version of a Kubernetes component or of a container runtime says about it."""

import re
from typing import NamedTuple


class CdiDoubt(NamedTuple):
    is_certain: bool
    problem: str
    fix: str


_IGNORED = "ignores CDI without an error, so containers start without their GPU or its limits"
_OLD_CONTAINERD = CdiDoubt(
    True, _IGNORED, "Upgrade to containerd 2, or to 1.7.2 or later with enable_cdi = true."
)
_OLD_CRI_O = CdiDoubt(True, _IGNORED, "Upgrade CRI-O to the kubelet's minor version.")
_OPTIONAL = CdiDoubt(
    False,
    "ignores CDI without an error unless enable_cdi is set, which cannot be seen from here",
    "On the node, `containerd config dump | grep enable_cdi` must say true. Or use containerd 2.",
)
_UNKNOWN = CdiDoubt(
    False,
    "is not known to honour CDI",
    "Use containerd 2 or CRI-O, or check that a task there sees its GPU.",
)


def parse_version(text: str) -> tuple[int, ...]:
    """Of such as v1.34.1-eks-3abbec1. Empty if there is none."""
    match = re.match(r"v?([0-9]{1,6})\.([0-9]{1,6})(?:\.([0-9]{1,6}))?", text)
    return tuple(map(int, match.groups("0"))) if match else ()


def cdi_doubt(runtime: str) -> CdiDoubt | None:
    """The least versions are the first that read CDI devices from the kubelet's own CRI field."""
    name, _, text = runtime.partition("://")
    version = parse_version(text)
    if version and name == "containerd":
        return _OLD_CONTAINERD if version < (1, 7, 2) else _OPTIONAL if version < (2,) else None
    if version and name == "cri-o":
        return _OLD_CRI_O if version < (1, 28) else None
    return _UNKNOWN
