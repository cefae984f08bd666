"""A gallery's SQLite database. Each change is a transaction, so a kill loses at most that one."""

import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ..errors import InputError
from ..io.files import replace_atomically

APPLICATION_ID = int.from_bytes(b"UTMG")
FORMAT_VERSION = 1
# AUTOINCREMENT never gives the id of a deleted row again. `revision` grows with each update.
_CREATE_TABLES = f"""
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE gallery (uuid TEXT NOT NULL, model TEXT);
CREATE TABLE identities (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    class TEXT NOT NULL,
    revision INTEGER NOT NULL,
    embedding BLOB NOT NULL
);
INSERT INTO gallery VALUES ('{{uuid}}', NULL);
COMMIT;
"""


class GalleryFile:
    """The database at `path`, which is created if it is missing; in memory if `path` is None."""

    def __init__(self, path: Path | None) -> None:
        self.path, self.label = path, str(path or "the gallery")
        with self.convert_errors():
            if path is not None and not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(0o600)  # embeddings of people are personal data
            location = ":memory:" if path is None else path.absolute()
            self.connection = sqlite3.connect(location, timeout=0, check_same_thread=False)
            try:
                self._prepare_database()
            except BaseException:
                self.connection.close()
                raise

    @contextmanager
    def convert_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError, TypeError) as error:
            is_busy = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
            cause = "it is open in another Gallery or process" if is_busy else error
            raise InputError(f"{self.label}: not a usable gallery: {cause}") from None

    @contextmanager
    def begin_transaction(self) -> Iterator[sqlite3.Connection]:
        with self.convert_errors(), self.connection:
            yield self.connection

    def is_at(self, path: Path) -> bool:
        return self.path is not None and path.exists() and path.samefile(self.path)

    def save_copy(self, path: Path) -> None:
        with self.convert_errors(), replace_atomically(path) as partial:
            partial.touch(0o600)
            with closing(sqlite3.connect(partial)) as target:
                self.connection.backup(target)

    def _prepare_database(self) -> None:
        def run_pragma(text: str) -> object:
            return self.connection.execute(f"PRAGMA {text}").fetchone()[0]

        # The identities are cached in memory, so no other connection may change them.
        run_pragma("locking_mode = EXCLUSIVE")
        if not run_pragma("page_count"):
            if self.path is not None and self.path.stat().st_size:  # SQLite reads 1 byte as empty
                raise ValueError("file is not a database")
            self.connection.executescript(_CREATE_TABLES.format(uuid=uuid.uuid4()))
        if run_pragma("application_id") != APPLICATION_ID:
            raise ValueError("it is another program's database")
        if (version := run_pragma("user_version")) != FORMAT_VERSION:
            raise ValueError(f"its format ({version}) needs a newer UTM")
        if run_pragma("quick_check") != "ok":
            raise ValueError("it is damaged")
        self.connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON;"
            "BEGIN EXCLUSIVE; COMMIT;"
        )
