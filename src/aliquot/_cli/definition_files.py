"""Loads task definition files and reports what is wrong with them."""

from collections.abc import Callable, Iterable
from pathlib import Path

from aliquot._cli.output import printable
from aliquot._ecs.errors import Finding
from aliquot._ecs.files import read_definition
from aliquot._ecs.rules.walk import Document

_MAX_FILE_BYTES = 1024 * 1024


def load_definition(
    name: str, report: Callable[[str], None], *, as_pod: bool = False
) -> Document | None:
    try:
        with Path("/dev/stdin" if name == "-" else name).open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        document, findings = None, [Finding("", f"{error.strerror}.", "Name a JSON file.")]
    else:
        too_large = None, [Finding("", "the file is over 1 MiB.", "Name a task definition.")]
        document, findings = (
            read_definition(content, as_pod=as_pod)
            if len(content) <= _MAX_FILE_BYTES
            else too_large
        )
    report_findings(name, findings, report)
    return document


def report_findings(
    source: str, findings: Iterable[Finding], report: Callable[[str], None]
) -> None:
    for finding in findings:
        report(printable(f"{source}: {'error' if finding.is_fault else 'warning'}: {finding}"))
