"""Where MPS daemons listen, and who can get there."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Collection
from pathlib import Path

from aliquot._core.base import AliquotError, Frozen

_LONGEST_ROOT = 70  # leaves room in a socket address, which holds 108 bytes
_CHOOSE = "Set ALIQUOT_RUNTIME_DIR to a directory that can be written to."


def _digest(text: object) -> str:
    return hashlib.sha256(os.fsencode(str(text))).hexdigest()[:10]


def pipe_root(state_directory: Path) -> Path:
    """Where Aliquot's own daemons listen. Root's must be in reach of every user."""
    if chosen := os.environ.get("ALIQUOT_RUNTIME_DIR"):
        return Path(chosen).absolute() / _digest(state_directory)
    if os.geteuid() == 0 and os.access("/run", os.W_OK):
        return Path("/run/aliquot", _digest(state_directory))
    if os.geteuid() != 0 and len(bytes(state_directory)) < _LONGEST_ROOT:
        return state_directory / "pipes"
    try:
        return Path(tempfile.gettempdir(), f"aliquot-{_digest(state_directory)}")
    except FileNotFoundError as error:
        raise AliquotError(
            "The MPS daemons have no place for their pipes, since neither /run nor a temporary "
            f"directory can be written to. {_CHOOSE}"
        ) from error


def own_pipe_directory(state_directory: Path, device_id: str) -> Path:
    return pipe_root(state_directory) / _digest(device_id)


def make_pipe_root(state_directory: Path) -> None:
    root = pipe_root(state_directory)
    try:
        for directory in (root.parent, root):
            if not directory.exists():
                directory.mkdir(parents=True, exist_ok=True)
                directory.chmod(0o755)
    except OSError as error:
        raise AliquotError(
            f"Cannot make {root} for the MPS daemons' pipes: {error.strerror}. {_CHOOSE}"
        ) from error
    found = root.lstat()
    if found.st_uid != os.geteuid() or not stat.S_ISDIR(found.st_mode):
        raise AliquotError(
            f"{root} belongs to someone else. Set ALIQUOT_RUNTIME_DIR to a new place."
        )


class Barrier(Frozen, frozen=True):
    path: Path
    permission: str

    @property
    def fix(self) -> str:
        return f"Run `chmod o+{self.permission} {self.path}`."

    def refusal(self, user: object) -> str:
        return (
            f"{self.path} is closed to user {user}, who would miss the MPS daemon and run with no "
            f"limits. {self.fix}"
        )


def find_barrier(
    pipes: Path, uid: int | None = None, groups: Collection[int] = (), *, mounted: bool = False
) -> Barrier | None:
    """What keeps this user, or a stranger, from the daemon. A mount skips the parents."""
    directories = [pipes] if mounted else [*reversed(pipes.parents), pipes]
    steps = [
        *((path, "x", stat.S_IXOTH) for path in directories),
        (pipes / "control", "w", stat.S_IWOTH),
    ]
    for path, permission, bit in steps if uid != 0 else ():
        try:
            found = path.stat()
        except OSError:
            break  # not made yet
        shift = 6 if found.st_uid == uid else 3 if found.st_gid in groups else 0
        if not found.st_mode & bit << shift:
            return Barrier(path, permission)
    return None
