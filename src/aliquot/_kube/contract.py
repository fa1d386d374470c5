"""What the server and the node agents agree on. Either may be of an earlier release."""

import re

from aliquot._core.base import Frozen
from aliquot._core.machine import Machine

GROUP = "aliquot.dev"
DRIVER = "gpu.aliquot.dev"
GPU_CLASS = "gpu.aliquot.dev"  # what counts as one whole GPU
SLICE_CLASS = "mig.aliquot.dev"  # a whole MIG slice, under the strategy `mixed`
SHARE_CLASS = "share.aliquot.dev"
CONFIG_VERSION = "aliquot.dev/v1"
SHARE_CONFIG = "ShareConfig"  # a claim's opaque parameters: maxComputePercent
REPORT_ANNOTATION = "aliquot.dev/report"
RESOURCE_API = "/apis/resource.k8s.io/v1"


class NodeReport(Frozen, frozen=True):
    """An annotation of the node's ResourceSlice, since attributes hold 64 characters at most."""

    machine: Machine
    # By the claim's uid: why its running containers are no longer held to their shares.
    lost_claims: tuple[tuple[str, str], ...] = ()


def device_name(device_id: str) -> str:
    """A device's name in its pool, which is named after the node."""
    return re.sub(r"[^a-z0-9]+", "-", device_id.lower()).strip("-")[:63]
