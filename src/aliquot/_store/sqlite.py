"""One table of JSON records. The format's version is SQLite's user_version."""

import contextlib
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from aliquot._core.records import KINDS, Record
from aliquot._ports.store import StoreError

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"ALQT")
_DECODERS: dict[str, msgspec.json.Decoder[Any]] = {
    kind: msgspec.json.Decoder(record_type) for record_type, kind in KINDS.items()
}
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE records (
        kind TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (kind, key)
    );
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            if not path.exists():
                path.touch(mode=0o600)
            self._db = sqlite3.connect(path, check_same_thread=False)
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(self.close)
                self._prepare()
                on_failure.pop_all()
        except (sqlite3.Error, OSError) as error:
            raise self._unreadable(error) from error

    def _prepare(self) -> None:
        is_new = self._check_format()
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = FULL")
        if is_new:
            self._db.executescript(_SCHEMA)

    def _check_format(self) -> bool:
        """Return whether the database is empty. Writes nothing to one that is not ours."""
        tables = self._db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
        application = self._db.execute("PRAGMA application_id").fetchone()[0]
        version = self._db.execute("PRAGMA user_version").fetchone()[0]
        if not (tables or application or version):
            return True
        if application != _APPLICATION_ID:
            raise self._unreadable("it is not an Aliquot database")
        if version != FORMAT_VERSION:
            raise StoreError(
                f"{self._path} has format {version}, and this Aliquot reads format "
                f"{FORMAT_VERSION}. Upgrade Aliquot, or use another --state-dir."
            )
        return False

    def _unreadable(self, why: object) -> StoreError:
        return StoreError(
            f"Cannot read {self._path}: {why}. Restore it from a copy, or use another --state-dir."
        )

    def load(self) -> Iterable[Record]:
        try:
            rows = self._db.execute("SELECT kind, value FROM records ORDER BY rowid")
            return [_DECODERS[kind].decode(value) for kind, value in rows]
        except KeyError as error:
            raise self._unreadable(f"it has a record of the unknown kind {error}") from error
        except (sqlite3.Error, msgspec.DecodeError, UnicodeError) as error:
            raise self._unreadable(error) from error

    def commit(self, written: Sequence[Record], erased: Sequence[Record]) -> None:
        try:
            with self._db:
                self._db.executemany(
                    "INSERT INTO records VALUES (?, ?, ?) "
                    "ON CONFLICT (kind, key) DO UPDATE SET value = excluded.value",
                    [(KINDS[type(r)], r.key, msgspec.json.encode(r).decode()) for r in written],
                )
                self._db.executemany(
                    "DELETE FROM records WHERE kind = ? AND key = ?",
                    [(KINDS[type(r)], r.key) for r in erased],
                )
        except sqlite3.Error as error:
            raise StoreError(f"Cannot write to {self._path}: {error}.") from error

    def close(self) -> None:
        self._db.close()
