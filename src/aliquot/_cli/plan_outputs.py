"""The files that `aliquot plan` writes: checked before the run, and never left half written."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from aliquot._core.base import AliquotError


def check_outputs(outputs: Mapping[str, str | None], inputs: Mapping[str, str | None]) -> None:
    """Both map options to the paths that they were given, if any."""
    taken = {option: _real(name) for option, name in inputs.items() if name and name != "-"}
    for option, name in outputs.items():
        if name is None:
            continue
        if name in ("", "-"):
            raise AliquotError(f"{option}: cannot write to {name!r}. Name a file.")
        with _explained(option, name):
            path = _real(name)
            if name.endswith("/") or path.is_dir():
                raise AliquotError(f"{option}: {name} is a folder. Name a file in it.")
            if _is_stream(name):
                continue
            for other, other_path in taken.items():
                if _overlap(path, other_path):
                    raise AliquotError(
                        f"{option}: {name} would overwrite a file of {other}. Name another file."
                    )
            if path.exists() and not os.access(path, os.W_OK):
                raise AliquotError(f"{option}: {name} is read-only. Name another file.")
            with _draft(path):
                taken[option] = path


def write_output(option: str, name: str, text: str) -> None:
    content = text.encode(errors="replace")
    with _explained(option, name):
        if _is_stream(name):
            Path(name).write_bytes(content)
            return
        path = _real(name)
        with _draft(path) as draft:
            draft.write_bytes(content)
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path)


def _real(name: str) -> Path:
    return Path(os.path.realpath(name))


def _is_stream(name: str) -> bool:
    """A pipe or a device is written to, and must not be replaced."""
    return Path(name).exists() and not Path(name).is_file()


def _overlap(path: Path, other: Path) -> bool:
    if not (path.exists() and other.exists()):
        return path == other
    if other.is_dir():
        return other in path.parents and path.suffix.lower() == ".json"  # a task definition
    return path.samefile(other)


@contextlib.contextmanager
def _draft(path: Path) -> Iterator[Path]:
    draft = path.with_name(f".aliquot-{secrets.token_hex(8)}")
    draft.touch(exist_ok=False)
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def _explained(option: str, name: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise AliquotError(
            f"{option}: cannot write {name}: {error.strerror}. "
            "Name a file in a folder that exists and that you can write to."
        ) from None
