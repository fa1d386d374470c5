"""The FGD paper's benchmark: GPU allocated at 100% arrived demand, and the onset of refusals."""

import argparse
from pathlib import Path

import openb
from msgspec.structs import replace

from aliquot._planner.planning import Question, make_plan

POLICIES = ["random", "best-fit", "fgd", "aliquot"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with the openb CSV files")
    parser.add_argument("--trace", action="append", help="default: all in the folder")
    parser.add_argument("--policy", action="append", choices=POLICIES)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    policies, nodes = options.policy or POLICIES, openb.nodes(options.folder)
    print("Allocated at 100% / at 130% (onset)\n\n| Trace |", " | ".join(policies), "|")
    print("|---" * (1 + len(policies)) + "|")
    for name in options.trace or openb.names(options.folder):
        jobs = [replace(job, start_s=None) for job in openb.jobs(options.folder, name)]
        plan = make_plan(Question(nodes, jobs, policies, seeds=options.seeds)).plan
        cells = (
            f"{one.allocated_at_100:.2f} / {one.allocated_at_end:.2f} ({one.onset:.1f})"
            for one in (outcome.filling for outcome in plan.policies)
        )
        print(f"| {name} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
