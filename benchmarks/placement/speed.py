"""How long the live scheduler takes to place or refuse a task, and to book it."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import openb
from msgspec.structs import replace

from aliquot._core.packing.priced import Priced
from aliquot._core.packing.pricing import work_out
from aliquot._planner.arrivals import Arrivals, draw
from aliquot._planner.rig import CLUSTER, Rig
from aliquot._planner.scenario import Scenario, make_scenario


def time_decisions(scenario: Scenario, policy: str, arrivals: Arrivals) -> tuple[list, list]:
    """Prices are worked out between decisions, as a server has another process do it."""
    surveys: list[tuple[object, Callable]] = []
    chosen = Priced(lambda *asked: surveys.append(asked)) if policy == "aliquot" else policy
    rig = Rig(scenario, chosen, arrivals)
    rig.state.registered(CLUSTER).table()  # a server does this as it starts
    decisions_s, pricings_s = [], []
    for row in arrivals.rows:
        began = time.perf_counter()
        rig.launch(row)
        decisions_s.append(time.perf_counter() - began)
        while surveys:
            survey, deliver = surveys.pop()
            began = time.perf_counter()
            deliver(work_out(survey))
            pricings_s.append(time.perf_counter() - began)
    return decisions_s, pricings_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with the openb CSV files")
    parser.add_argument("--trace", default="default")
    parser.add_argument("--policy", action="append", choices=["best-fit", "fgd", "aliquot"])
    parser.add_argument("--times", action="append", type=int, help="the fleet; default: 1 and 10")
    options = parser.parse_args()
    nodes, jobs = openb.nodes(options.folder), openb.jobs(options.folder, options.trace)
    print("| Policy | Nodes | Mean, ms | Median | p99 | p99.9 | Longest | One set of prices |")
    print("|---" * 8 + "|")
    for policy in options.policy or ["best-fit", "fgd", "aliquot"]:
        for times in options.times or [1, 10]:
            fleet = [replace(one, name=f"{one.name}-{n}") for n in range(times) for one in nodes]
            scenario = make_scenario(fleet, jobs)
            decisions_s, pricings_s = time_decisions(scenario, policy, draw(scenario, 42))
            figures = [np.mean(decisions_s), *np.percentile(decisions_s, [50, 99, 99.9, 100])]
            cells = [f"{1000 * seconds:.2f}" for seconds in figures]
            cells.append(f"{1000 * np.mean(pricings_s):.0f}" if pricings_s else "-")
            print(f"| {policy} | {len(fleet):,} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
