"""What a plan assumed about its input, in words."""

from collections.abc import Iterator, Sequence

from aliquot._planner.conversion import card_mib
from aliquot._planner.inputs.wording import listed
from aliquot._planner.records import Job
from aliquot._planner.scenario import Scenario
from aliquot._planner.sizing import Quote
from aliquot._planner.timeline import has_times


def assumptions(
    jobs: Sequence[Job], scenario: Scenario | None, quote: Quote | None
) -> Iterator[str]:
    if has_times(jobs):
        if untimed := [job.name for job in jobs if job.start_s is None]:
            yield f"Tasks with no start time arrive with the first: {listed(untimed)}."
    elif any(job.duration_s is not None for job in jobs):
        yield "No task has a start time, so durations play no part."
    if scenario:
        yield from _of_the_fleet(scenario)
    if quote:
        yield from _of_the_quote(jobs, quote.model)


def _of_the_fleet(scenario: Scenario) -> Iterator[str]:
    rows = zip(scenario.jobs, scenario.shapes, strict=True)
    if misfits := [job.name for job, shape in rows if not shape.is_placeable]:
        yield f"Tasks that fit no node even when it is empty are refused: {listed(misfits)}."
    if not scenario.in_milli and any(job.share_milli for job in scenario.jobs):
        yield "Shares in thousandths were turned into MiB of the cards that they accept."
    kinds = {host.kind for host in scenario.hosts if host.kind}
    whole = {
        s.need for s in scenario.shapes if s.need.gpus and not (s.need.share or s.need.profile)
    }
    if any(len({k.size for k in kinds if need.accepts(k)}) > 1 for need in whole):
        yield (
            "A whole GPU counts as the smallest card that its task accepts. "
            "On a larger card, the rest counts as fragmented."
        )
    if whole and any(kind.geometry for kind in kinds):
        yield "Nodes in MIG mode give out no whole GPUs, but `dedicated` turns that mode off."


def _of_the_quote(jobs: Sequence[Job], model: str) -> Iterator[str]:
    yield f"--fit takes each {model} to have {card_mib(model)} MiB, and CPU and memory to spare."
    if any(job.gpus and job.models for job in jobs):
        yield f"--fit puts every task on {model}, whichever models it names."
    if any(job.share_milli for job in jobs):
        yield f"--fit reads a share in thousandths as that part of one {model}."
    if any(job.profile for job in jobs):
        yield "--fit counts a slice by its memory wherever its own profile is not to be had."
