"""The workload from task definitions: one job for each."""

from collections.abc import Iterable
from pathlib import Path

from aliquot._ecs.files import read_definition
from aliquot._ecs.translate import to_spec
from aliquot._planner.inputs import specs
from aliquot._planner.inputs.copies import named_apart
from aliquot._planner.inputs.files import File, read_file
from aliquot._planner.inputs.wording import listed
from aliquot._planner.records import Job
from aliquot._text import UnreadableError

_MAX_FILE_BYTES = 1024 * 1024


def is_definition(file: File) -> bool:
    return file.name.lower().endswith(".json") or file.content.lstrip().startswith(b"{")


def read_folder(folder: Path, notes: list[str]) -> list[Job]:
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        paths = [path for path in entries if path.suffix.lower() == ".json" and not path.is_dir()]
    except OSError as error:
        raise UnreadableError(str(folder), f"{error.strerror}.", "Name another folder.") from error
    if not paths:
        fix = "Name a folder of task definitions, or a CSV file."
        raise UnreadableError(str(folder), "the folder has no .json file.", fix)
    if others := sorted(path.name for path in set(entries) - set(paths)):
        notes.append(f"{folder}: only .json files are read, and not {listed(others)}.")
    return read_definitions((read_file(str(path)) for path in paths), notes)


def read_definitions(files: Iterable[File], notes: list[str]) -> list[Job]:
    jobs, lost, warned = [], [], []
    for file in files:
        if len(file.content) > _MAX_FILE_BYTES:
            raise UnreadableError(file.name, "the file is over 1 MiB.", "Name a task definition.")
        document, findings = read_definition(file.content)
        if document is None:
            fault = next(finding for finding in findings if finding.is_fault)
            raise UnreadableError(file.name, str(fault), "`aliquot validate` lists every fault.")
        spec = to_spec(document)
        try:
            jobs.append(specs.to_job(document.family, spec))
        except specs.UnplannableError as error:
            problem = f"a plan cannot hold a task that asks for {error}."
            fix = "Ask for one share, or for a number of GPUs or of like slices."
            raise UnreadableError(file.name, problem, fix) from error
        lost.append((document.family, specs.unplanned(spec)))
        if findings:
            warned.append(file.name)
    notes += specs.unplanned_notes(lost)
    if warned:
        notes.append(f"`aliquot validate` has warnings for {listed(warned)}.")
    return named_apart(jobs)
