from typing import Annotated

from cyclopts import Parameter

from aliquot._cli.definition_files import load_definition
from aliquot._cli.kube_options import BackendName
from aliquot._cli.output import printable
from aliquot._core.base import AliquotError


def validate(
    *files: Annotated[str, Parameter(help="Task definition files.")], backend: BackendName = "host"
) -> int:
    """Check task definition files, without a server. Exits 1 if any has an error."""
    if not files:
        raise AliquotError("Name the task definition files to check.")
    status = 0
    for name in files:
        if load_definition(name, print, as_pod=backend == "kubernetes"):
            print(f"{printable(name)}: ok")
        else:
            status = 1
    return status
