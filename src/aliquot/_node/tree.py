"""The files below a root, changed in steps that can be undone."""

import contextlib
import difflib
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from aliquot._core.base import AliquotError, Frozen
from aliquot._node.undo import Undo

_MOST_LINKS = 40


class Link(Frozen, frozen=True):
    target: str


Entry = bytes | Link | None


class Edit(Frozen, frozen=True):
    path: str
    before: Entry
    after: Entry

    def diff(self) -> list[str]:
        old, new = ("/dev/null" if e is None else self.path for e in (self.before, self.after))
        lines = difflib.unified_diff(_lines(self.before), _lines(self.after), old, new, lineterm="")
        return list(lines) or [f"{self.path} differs only in invisible characters."]


def _lines(entry: Entry) -> list[str]:
    if isinstance(entry, Link):
        return [f"(a link to {entry.target})"]
    return (entry or b"").decode(errors="replace").splitlines()


class Tree:
    def __init__(self, root: Path) -> None:
        self.root = root

    def resolve(self, path: str) -> Path:
        """Follow links as a process confined to the root would, so that none leads out of it."""
        here, ahead, links = self.root, path.split("/"), 0
        while ahead:
            part = ahead.pop(0)
            if part == "..":
                here = here if here == self.root else here.parent
            elif os.path.islink(here / part):  # noqa: PTH114, since Path raises on a closed parent
                if (links := links + 1) > _MOST_LINKS:
                    raise AliquotError(f"{here / part} is in a loop of links. Remove it.")
                target = (here / part).readlink()
                here = self.root if target.is_absolute() else here
                ahead[:0] = str(target).split("/")
            else:
                here /= part
        return here

    def _place(self, path: str) -> Path:
        directory, _, name = path.rpartition("/")
        return self.resolve(directory) / name

    def read(self, path: str) -> Entry:
        place = self._place(path)
        try:
            return Link(str(place.readlink())) if place.is_symlink() else place.read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise AliquotError(f"Cannot read {place}: {error.strerror}.") from error

    def edits(self, wanted: Mapping[str, Entry]) -> list[Edit]:
        edits = (Edit(path, self.read(path), entry) for path, entry in sorted(wanted.items()))
        return [edit for edit in edits if edit.before != edit.after]

    def check_writable(self, path: str) -> None:
        directory = next(parent for parent in self._place(path).parents if parent.exists())
        if not os.access(directory, os.W_OK | os.X_OK):
            fix = "Run this as root." if os.geteuid() else "Is it mounted read-only?"
            raise AliquotError(f"Cannot write to {directory}. {fix}")

    def make(self, edit: Edit, undo: Undo) -> None:
        for directory in reversed(self._place(edit.path).parents):
            if not directory.exists():
                directory.mkdir()
                directory.chmod(0o755)
                undo.append(partial(_remove_if_empty, directory))
        self.put(edit.path, edit.after)
        undo.append(partial(self.put, edit.path, edit.before))

    def put(self, path: str, entry: Entry) -> None:
        """In one step, so that a crash leaves the old file or the new one."""
        place = self._place(path)
        if entry is None:
            place.unlink(missing_ok=True)
            return
        place.parent.mkdir(parents=True, exist_ok=True)
        draft = place.with_name(f".{place.name}.new")
        draft.unlink(missing_ok=True)
        try:
            if isinstance(entry, Link):
                draft.symlink_to(entry.target)
            else:
                with draft.open("xb") as file:
                    os.fchmod(file.fileno(), 0o644)
                    file.write(entry)
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(place)
        except OSError as error:
            draft.unlink(missing_ok=True)
            raise AliquotError(f"Cannot write {place}: {error.strerror}.") from error


def _remove_if_empty(directory: Path) -> None:
    with contextlib.suppress(OSError):
        directory.rmdir()
