"""Where each arrival of a fill went, as CSV in the columns of the openb traces."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence

from aliquot._planner.hosts import MILLI
from aliquot._planner.replay import Step
from aliquot._planner.scenario import Scenario

HEADER = ("task", "node", "gpus", "cpu_milli", "memory_mib", "num_gpu", "gpu_milli", "gpu_spec")


def placement_rows(scenario: Scenario, steps: Iterable[Step]) -> Iterator[tuple[str | int, ...]]:
    mean_card = scenario.capacity / sum(host.node.gpus for host in scenario.hosts)
    for row, spot, _ in steps:
        job, shape = scenario.jobs[row], scenario.shapes[row]
        host = scenario.hosts[spot.node] if spot else None
        if job.share_mib or job.profile:
            if host and host.kind:
                gpu_milli = MILLI * shape.need.size_on(host.kind) // host.kind.size
            else:
                gpu_milli = int(MILLI * shape.demand / job.gpus / mean_card)
        else:
            gpu_milli = job.share_milli or (MILLI if job.gpus else 0)
        yield (
            _inert(job.name),
            _inert(host.node.name) if host else "",
            "|".join(map(str, sorted(spot.cards))) if spot else "",
            job.cpu_milli,
            job.memory_mib,
            job.gpus,
            gpu_milli,
            _inert("|".join(job.models)),
        )


def _inert(text: str) -> str:
    """A spreadsheet would run some text as a formula, but not behind an apostrophe."""
    is_live = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_live else text


def as_csv(rows: Iterable[Sequence[str | int]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([HEADER, *rows])
    return text.getvalue()
