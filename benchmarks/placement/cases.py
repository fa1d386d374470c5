"""What the paper's benchmark leaves out: mixed cards, departures, large tasks, MIG, small hosts."""

import argparse
import functools
import math
import multiprocessing
from collections.abc import Callable
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

import numpy as np
import openb
import workloads as w
from trials import churn, fill, queue

from aliquot._planner.inputs.files import read_file
from aliquot._planner.inputs.node_table import read_nodes
from aliquot._planner.inputs.task_table import read_jobs
from aliquot._planner.records import Job, Node

POLICIES = ("best-fit", "fgd", "aliquot")
Setting = Callable[[np.random.Generator], tuple[list[Node], list[Job]]]
_MODELS = ["T4", "T4", "L4", "L4", "L4", "L4", "L40S", "A100-40GB", "A100-40GB", "H100-80GB"]


class Case(NamedTuple):
    name: str
    trial: Callable[[list[Node], list[Job], str, int], float]
    setting: Setting
    seeds: int


def mixed(sizes: int, whole: int = 0, *, named: bool = True) -> Setting:
    return lambda chance: (
        w.mixed_fleet(),
        w.shares(chance, 2000, sizes, 40_000)
        + w.whole(chance, whole, [1, 1, 1, 1, 2, 2, 4], _MODELS, named=named),
    )


def example(_chance: np.random.Generator) -> tuple[list[Node], list[Job]]:
    folder = Path(__file__).parents[2] / "examples/plan"
    nodes, tasks = (read_file(str(folder / name)) for name in ("nodes.csv", "tasks.csv"))
    return read_nodes(nodes, []), read_jobs(tasks, [])


def many_gpus(chance: np.random.Generator) -> tuple[list[Node], list[Job]]:
    """About half of the demand is for two GPUs or more."""
    nodes = [*w.machines(40, 8, "L4", 96), *w.machines(20, 4, "L4", 48)]
    large = w.whole(chance, 260, [1, 1, 2, 2, 4, 8], ["L4"], named=False)
    return nodes, w.shares(chance, 2000, 20, 18_000) + large


def sliced(chance: np.random.Generator) -> tuple[list[Node], list[Job]]:
    nodes = w.machines(8, 8, "A100-40GB", 128, mig=True)
    return nodes, w.slices(chance, 800) + w.shares(chance, 200, 8, 18_000)


def small(count: int, sizes: int = 8) -> Setting:
    return lambda chance: (
        w.machines(count, 4, "L4", 48),
        w.shares(chance, 180, sizes, 18_000) + w.whole(chance, 20, [1], ["L4"], named=False),
    )


def part_of_trace(folder: Path, name: str, count: int) -> Setting:
    nodes, jobs = openb.nodes(folder), functools.cache(lambda: openb.jobs(folder, name))
    return lambda chance: ([nodes[n] for n in chance.permutation(len(nodes))[:count]], jobs())


def cases(folder: Path | None) -> list[Case]:
    found = [
        Case("Mixed cards, 20 sizes", fill, mixed(20), 10),
        Case("Mixed cards, 2,000 sizes", fill, mixed(2000), 10),
        Case("Mixed cards, and whole GPUs by model", fill, mixed(20, 300), 10),
        Case("Mixed cards, and whole GPUs of any model", fill, mixed(20, 300, named=False), 10),
        Case("The planner's example", fill, example, 200),
        Case("Many GPUs a task", fill, many_gpus, 10),
        Case("MIG", fill, sliced, 20),
        Case("One host, 8 sizes", fill, small(1), 2000),
        Case("One host, 100 sizes", fill, small(1, 100), 2000),
        Case("Four hosts", fill, small(4), 1000),
        Case("Eight hosts", fill, small(8), 400),
        Case("16 hosts", fill, small(16), 100),
    ]
    for trial in (churn, queue):
        found += [
            Case("Mixed cards, 20 sizes", trial, mixed(20), 10),
            Case("Many GPUs a task", trial, many_gpus, 10),
            Case("MIG", trial, sliced, 10),
            Case("One host, 8 sizes", trial, small(1), 60),
            Case("Four hosts", trial, small(4), 100),
        ]
    if folder:
        found += [
            Case("Default trace, 8 nodes", fill, part_of_trace(folder, "default", 8), 200),
            Case("Default trace, 30 nodes", fill, part_of_trace(folder, "default", 30), 60),
        ]
        found += [
            Case(f"{name.capitalize()} trace, 120 nodes", trial, setting, 10)
            for name in ("default", "multigpu20")
            for setting in [part_of_trace(folder, name, 120)]
            for trial in (churn, queue)
        ]
    return found


_CASES: list[Case] = []  # forked workers inherit it


def _run(number: int, seed: int) -> list[float]:
    case = _CASES[number]
    nodes, jobs = case.setting(np.random.default_rng([seed, 3]))
    return [case.trial(nodes, jobs, policy, seed) for policy in POLICIES]


def _lead(ours: tuple[float, ...], theirs: tuple[float, ...]) -> str:
    differences = [one - other for one, other in zip(ours, theirs, strict=True)]
    return f"{fmean(differences):+.2f} ± {stdev(differences) / math.sqrt(len(differences)):.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="with the openb CSV files")
    parser.add_argument("--only", default="", help="text that a case's trial or name must have")
    parser.add_argument("--most-seeds", type=int, default=10**6, help="for a quick look")
    options = parser.parse_args()
    _CASES.extend(cases(options.folder))
    print("| Trial | Case | Seeds |", " | ".join(POLICIES), "| Less best fit's | Less FGD's |")
    print("|---" * 8 + "|")
    with multiprocessing.get_context("fork").Pool() as pool:
        for number, case in enumerate(_CASES):
            if options.only in (label := f"{case.trial.__name__} | {case.name}"):
                seeds = min(case.seeds, options.most_seeds)
                runs = pool.starmap(_run, [(number, 42 + n) for n in range(seeds)])
                *baselines, ours = columns = list(zip(*runs, strict=True))
                cells = [f"{fmean(column):.2f}" for column in columns]
                cells += [_lead(ours, theirs) for theirs in baselines]
                print(f"| {label} | {seeds:,} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
