"""Identities that outlast a track, a video and a camera."""

import threading
from collections.abc import Collection
from pathlib import Path
from typing import Self

import numpy as np

from ..errors import InputError
from .gallery_file import GalleryFile

NO_IDENTITY = -1
LINK_SIMILARITY = 0.84  # higher values hardly raise UTM-Lite's precision; see benchmarks/gallery.py
MAX_WEIGHT = 10.0  # embeddings that an identity averages; older ones fade


class Gallery:
    """
    Gives the tracks of any number of trackers a `global_id`, by their appearance::

        gallery = Gallery("people.gallery")
        trackers = [Tracker(gallery=gallery) for camera in cameras]

    Threads may share it. It is valid only with the model of the first tracker that uses it.

    Args:
        path: a file that is created or extended, and always up to date. None: memory only.
        max_identities: beyond this number, the identity that was seen longest ago is removed.
        min_similarity: the cosine from which a track takes a known identity. A higher one gives
            fewer wrong links, and more objects with several identities.
    """

    def __init__(
        self,
        path: str | Path | None = None,
        *,
        max_identities: int = 1_000_000,
        min_similarity: float = LINK_SIMILARITY,
    ) -> None:
        if not (isinstance(max_identities, int | np.integer) and max_identities > 0):
            raise InputError(f"expected an integer max_identities >= 1, got {max_identities!r}")
        if not 0 < min_similarity <= 1:
            raise InputError(f"expected a min_similarity from 0 to 1, got {min_similarity}")
        self.max_identities, self.min_similarity = max_identities, min_similarity
        self.lock = threading.RLock()
        self._file = GalleryFile(None if path is None else Path(path))
        # One row for each identity, followed by unused ones. An embedding's length is its weight.
        self._rows = np.zeros(0, _get_row_type(0))
        self._indices: dict[int, int] = {}  # by id, from the least to the most recently updated
        self._class_indices: dict[str, int] = {}
        self._revision = 0
        self._model: str | None = None  # the fingerprint of the network's weights
        try:
            self._read_identities()
        except InputError:
            self.close()
            raise

    def __len__(self) -> int:
        return len(self._indices)

    def __contains__(self, global_id: object) -> bool:
        return global_id in self._indices

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def ids(self) -> list[int]:
        """The `global_id` of each identity, in ascending order."""
        with self.lock:
            return sorted(self._indices)

    def remove(self, global_id: int) -> None:
        """Erase an identity. Its `global_id` is never used again."""
        with self.lock:
            if (global_id := int(global_id)) not in self:
                raise InputError(f"{self._file.label} has no identity {global_id}")
            self._remove_identity(global_id)
            with self._file.begin_transaction() as database:  # the log holds earlier versions
                database.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def save(self, path: str | Path) -> None:
        """Write a copy that `Gallery(path)` opens."""
        with self.lock:
            if not self._file.is_at(Path(path)):
                self._file.save_copy(Path(path))

    def close(self) -> None:
        """Release the file."""
        with self.lock:
            self._file.connection.close()

    def bind_model(self, fingerprint: str) -> None:
        """Raise `InputError` if the embeddings are from weights with another `fingerprint`."""
        with self.lock:
            if self._model is None:
                with self._file.begin_transaction() as database:
                    database.execute("UPDATE gallery SET model = ?", [fingerprint])
                self._model = fingerprint
            if self._model != fingerprint:
                raise InputError(
                    f"{self._file.label} was made with another model, whose embeddings cannot be "
                    "compared with this one's; use that model, or a new gallery"
                )

    def find_identity(
        self, embedding: np.ndarray, class_name: str, excluded: Collection[int] = ()
    ) -> int:
        """Return the identity that the unit vector `embedding` shows, or NO_IDENTITY."""
        with self.lock:
            if not len(rows := self._rows[: len(self)]):
                return NO_IDENTITY
            similarities = rows["direction"] @ embedding.astype(np.float32)
            similarities[[self._indices[i] for i in excluded if i in self]] = -1
            candidates = np.flatnonzero(similarities >= self.min_similarity)
            candidates = candidates[
                rows["class"][candidates] == self._class_indices.get(class_name)
            ]
            if not len(candidates):
                return NO_IDENTITY
            return int(rows["id"][candidates[similarities[candidates].argmax()]])

    def add_identity(self, embedding: np.ndarray, class_name: str) -> int:
        """Return the id of a new identity with the unit vector `embedding`."""
        with self.lock:
            while len(self) >= self.max_identities:
                self._remove_identity(next(iter(self._indices)))
            self._revision += 1
            with self._file.begin_transaction() as database:
                ((global_id,),) = database.execute(
                    "INSERT INTO identities VALUES (NULL, ?, ?, ?) RETURNING id",
                    [class_name, self._revision, embedding.astype("<f4").tobytes()],
                )
            self._append_row(global_id, class_name, embedding)
            return global_id

    def update_identity(self, global_id: int, embedding: np.ndarray) -> None:
        """Average the unit vector `embedding` into an identity."""
        with self.lock:
            row = self._rows[self._indices[global_id]]
            total = min(row["weight"], MAX_WEIGHT) * row["direction"] + embedding
            self._revision += 1
            with self._file.begin_transaction() as database:
                database.execute(
                    "UPDATE identities SET revision = ?, embedding = ? WHERE id = ?",
                    [self._revision, total.astype("<f4").tobytes(), global_id],
                )
            row["weight"] = np.linalg.norm(total)
            row["direction"] = total / row["weight"]
            self._indices[global_id] = self._indices.pop(global_id)

    def _read_identities(self) -> None:
        with self._file.begin_transaction() as database:
            ((self.uuid, self._model),) = database.execute("SELECT uuid, model FROM gallery")
            identities = database.execute("SELECT * FROM identities ORDER BY revision")
            for global_id, class_name, revision, content in identities:
                self._revision = revision
                self._append_row(global_id, class_name, np.frombuffer(content, "<f4"))

    def _append_row(self, global_id: int, class_name: str, embedding: np.ndarray) -> None:
        if (count := len(self)) == len(self._rows):
            rows = np.zeros(2 * count + 16, _get_row_type(len(embedding)))
            self._rows = rows if not count else np.concatenate([self._rows, rows[count:]])
        class_index = self._class_indices.setdefault(class_name, len(self._class_indices))
        if not 0 < (weight := np.sqrt(embedding @ embedding)) < np.inf:
            raise ValueError(f"identity {global_id} has an invalid embedding")
        self._rows[count] = global_id, class_index, weight, embedding / weight
        self._indices[global_id] = count

    def _remove_identity(self, global_id: int) -> None:
        with self._file.begin_transaction() as database:
            database.execute("DELETE FROM identities WHERE id = ?", [global_id])
        index, last = self._indices[global_id], self._rows[len(self) - 1]
        self._rows[index], self._indices[int(last["id"])] = last, index
        del self._indices[global_id]


def _get_row_type(dim: int) -> np.dtype:
    return np.dtype([("id", "i8"), ("class", "i4"), ("weight", "f4"), ("direction", "f4", (dim,))])
