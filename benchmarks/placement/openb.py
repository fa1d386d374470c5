"""Finds the FGD paper's traces in a folder, gzipped or not."""

import sys
from pathlib import Path

from aliquot._planner.inputs.files import read_file
from aliquot._planner.inputs.node_table import read_nodes
from aliquot._planner.inputs.task_table import read_jobs
from aliquot._planner.records import Job, Node

_PODS = "openb_pod_list_"


def _find(folder: Path, stem: str) -> str:
    for path in (folder / f"{stem}.csv", folder / f"{stem}.csv.gz"):
        if path.exists():
            return str(path)
    sys.exit(f"{folder} has no {stem}.csv. docs/placement.md says where the traces are.")


def names(folder: Path) -> list[str]:
    return sorted({p.name.removeprefix(_PODS).partition(".")[0] for p in folder.glob(f"{_PODS}*")})


def nodes(folder: Path) -> list[Node]:
    return read_nodes(read_file(_find(folder, "openb_node_list_gpu_node")), [])


def jobs(folder: Path, name: str) -> list[Job]:
    return read_jobs(read_file(_find(folder, _PODS + name)), [])
