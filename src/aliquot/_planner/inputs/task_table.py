"""The workload from a CSV file: the user's own, or an openb pod list."""

import re

from msgspec.structs import replace

from aliquot._core.geometry import is_profile_name
from aliquot._planner.inputs import amounts, kinds
from aliquot._planner.inputs.copies import multiplied
from aliquot._planner.inputs.files import File
from aliquot._planner.inputs.numbers import CellError, Notation
from aliquot._planner.inputs.table import MAX_ROWS, Row, Table
from aliquot._planner.inputs.times import Timetable
from aliquot._planner.inputs.wording import listed
from aliquot._planner.records import Job

_GPU_KEYS = ("gpu_memory", "gpus", "gpu_milli", "mig")


def read_jobs(file: File, notes: list[str]) -> list[Job]:
    table = Table(file, kinds.OF_TASKS, notes)
    table.require(*_GPU_KEYS, fix="Add one that says what each task needs of a GPU.")
    timetable = Timetable(table)
    jobs = [_job(table, row, timetable) for row in table.rows]
    amounts.note_doubtful_sizes(table)
    _note_gaps(table, jobs)
    return multiplied(table, jobs, MAX_ROWS)


def _note_gaps(table: Table, jobs: list[Job]) -> None:
    def without(*keys: str) -> list[Row]:
        is_asked = not table.columns.keys().isdisjoint(keys)
        return [row for row in table.rows if is_asked and not any(table.text(row, k) for k in keys)]

    pairs = zip(table.rows, jobs, strict=True)
    endless = [row for row, job in pairs if job.start_s is not None and job.duration_s is None]
    for remark, rows in (
        ("have no name, and count as tasks too", without("name")),
        ("ask for no GPU", without(*_GPU_KEYS)),
        ("ask for no CPU", without("cpu")),
        ("ask for no memory", without("memory")),
        ("have no duration, so that their tasks never end", endless),
    ):
        if rows:
            table.note(f"rows that {remark}: {listed(str(row.number) for row in rows)}.")


def _is_silent(table: Table, row: Row, *more_keys: str) -> bool:
    return not any(table.text(row, key) for key in (*_GPU_KEYS, *more_keys))


def _job(table: Table, row: Row, timetable: Timetable) -> Job:
    models = tuple(filter(None, map(str.strip, re.split("[|,;]", table.text(row, "model")))))
    start_s, duration_s = timetable.of(row)
    job = Job(
        name=table.text(row, "name") or "task",
        cpu_milli=table.value(row, "cpu", amounts.cpu_milli) or 0,
        memory_mib=table.value(row, "memory", amounts.size_mib) or 0,
        models=models,
        start_s=start_s,
        duration_s=duration_s,
    )
    if _is_silent(table, row, "cpu", "memory") or (models and _is_silent(table, row)):
        key = next(key for key in _GPU_KEYS if key in table.columns)
        fix = "Fill it in, with 0 for nothing, or remove the row."
        raise table.fault(row, key, "the row does not say what its task needs.", fix)
    return _with_gpus(job, table, row)


def _with_gpus(job: Job, table: Table, row: Row) -> Job:
    gpus = table.value(row, "gpus", amounts.gpus)
    milli = table.value(row, "gpu_milli", amounts.whole)
    share_mib = table.value(row, "gpu_memory", amounts.size_mib) or None
    profile = table.value(row, "mig", _profile)
    if gpus is not None and gpus > kinds.MAX_GPUS:
        problem = f"a task runs on one node, which has at most {kinds.MAX_GPUS} GPUs."
        raise table.fault(row, "gpus", problem, "Split it into several, with a count.")
    if milli is not None and (milli > 1000 or (gpus is not None and bool(gpus) != bool(milli))):
        problem = f"{milli} thousandths of each GPU do not go with the number of GPUs."
        raise table.fault(row, "gpu_milli", problem, "Give 0 with no GPU, and else 1 to 1000.")
    parts = {"gpu_memory": share_mib, "mig": profile, "gpu_milli": milli and milli % 1000}
    if gpus is not None and 0 < gpus < 1:
        parts["gpus"] = milli = amounts.rounded_up(gpus * 1000) or 1
        gpus = None
    asked = [key for key, part in parts.items() if part]
    if len(asked) > 1:
        problem = f"it and {table.columns[asked[0]].heading!r} each ask for a part of a GPU."
        raise table.fault(row, asked[1], problem, "Leave one of them empty.")
    if asked and gpus is not None and (gpus == 0 or (gpus > 1 and not profile)):
        heading = table.columns[asked[0]].heading
        problem = f"{heading!r} asks for a part of one GPU, and this for {gpus:.0f} GPUs."
        fix = f"Leave this empty to share a GPU, or {heading!r} for whole ones."
        raise table.fault(row, "gpus", problem, fix)
    return replace(
        job,
        gpus=int(bool(asked or milli) if gpus is None else gpus),
        share_mib=share_mib,
        share_milli=milli if milli and milli < 1000 else None,
        profile=profile,
    )


def _profile(text: str, _unit: str, _notation: Notation) -> str | None:
    if text.lower() == "no":
        return None
    if not is_profile_name(text.lower()):
        raise CellError("is not a MIG profile. Write it like 1g.10gb, or leave the cell empty.")
    return text.lower()
