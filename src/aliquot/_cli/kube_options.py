"""What the commands that talk to Kubernetes share. It loads nothing from the extra."""

import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from aliquot._core.base import AliquotError

BackendName = Annotated[
    Literal["host", "kubernetes"],
    Parameter(help="Where tasks run: on this machine, or as Pods of a Kubernetes cluster."),
]
Kubeconfig = Annotated[
    Path | None,
    Parameter(help="Default: KUBECONFIG, the Pod's service account, then ~/.kube/config"),
]


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    kubeconfig: Kubeconfig = None
    namespace: Annotated[
        str | None,
        Parameter(help="Where the state and the tasks' Pods are. Default: the kubeconfig's."),
    ] = None

    def check(self) -> None:
        name = self.namespace
        if name is not None and not re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name):
            raise AliquotError(
                f"--namespace: {name!r} cannot be one. Use up to 63 of a-z, 0-9 and hyphens."
            )


def require_extra(feature: str) -> None:
    if not all(map(find_spec, ("lightkube", "httpx2", "grpc"))):
        raise AliquotError(
            f"{feature} needs the extra aliquot[kubernetes]. "
            "Run `pip install '.[kubernetes]'` in Aliquot's clone."
        )
