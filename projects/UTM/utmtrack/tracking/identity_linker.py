"""Decides which identity of a gallery each track of one video has."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ..structures import Tracks
from .gallery import NO_IDENTITY, Gallery

# Seconds for which a track must have been observed to take a known identity, and to get a new one.
LINK_SECONDS, ENROL_SECONDS = 0.5, 1.0
SEARCH_PERIOD, UPDATE_PERIOD = 0.25, 1.0  # seconds between two accesses to the gallery for a track


@dataclass(eq=False)
class _Link:
    """`rivals` are the tracks that were seen beside this one while it had no identity."""

    last_time: float
    last_observed_time: float
    global_id: int = NO_IDENTITY
    observed_seconds: float = 0.0
    due_seconds: float = LINK_SECONDS
    rivals: set["_Link"] = field(default_factory=set)


class IdentityLinker:
    def __init__(
        self, gallery: Gallery, class_names: Mapping[int, str], lost_seconds: float
    ) -> None:
        """
        Args:
            class_names: the classes whose objects the embeddings tell apart, by index.
            lost_seconds: after this time, a track id does not return.
        """
        self.gallery, self.class_names, self.lost_seconds = gallery, class_names, lost_seconds
        self._links: dict[int, _Link] = {}
        self._time: float | None = None

    def assign_identities(self, time: float, tracks: Tracks) -> np.ndarray:
        """Return the `global_id` (N,) of each of the `tracks` of the frame at `time`."""
        previous_time = self._time
        indices = np.flatnonzero(np.isin(tracks.classes, list(self.class_names)))
        links = [self._links.setdefault(i, _Link(time, time)) for i in tracks.ids[indices].tolist()]
        has_evidence = tracks.is_observed & tracks.embeddings.any(axis=1)
        with self.gallery.lock:
            # A track that returns has lost its identity if another took that in the meantime.
            taken = set()
            for link in sorted(links, key=lambda link: link.last_time != previous_time):
                if link.global_id in taken or link.global_id not in self.gallery:
                    link.global_id = NO_IDENTITY
                    link.rivals.update(links)
                taken.add(link.global_id)
            for index, link in zip(indices, links, strict=True):
                link.last_time = time
                if not has_evidence[index]:
                    continue
                # An observation also stands for the frames on which no detector ran before it.
                link.observed_seconds += min(time - link.last_observed_time, LINK_SECONDS)
                link.last_observed_time = time
                if link.observed_seconds >= link.due_seconds:
                    class_name = self.class_names[tracks.classes[index]]
                    self._access_gallery(link, tracks.embeddings[index], class_name)
        self._time = time
        self._remove_expired(time)
        global_ids = np.full(len(tracks), NO_IDENTITY)
        global_ids[indices] = [link.global_id for link in links]
        return global_ids

    def _access_gallery(self, link: _Link, embedding: np.ndarray, class_name: str) -> None:
        gallery = self.gallery
        if link.global_id == NO_IDENTITY:
            excluded = {rival.global_id for rival in link.rivals}
            link.global_id = gallery.find_identity(embedding, class_name, excluded)
        if link.global_id in gallery:
            gallery.update_identity(link.global_id, embedding)
        elif link.observed_seconds >= ENROL_SECONDS:
            link.global_id = gallery.add_identity(embedding, class_name)
        if has_identity := link.global_id != NO_IDENTITY:
            link.rivals.clear()
        link.due_seconds = link.observed_seconds + (
            UPDATE_PERIOD if has_identity else SEARCH_PERIOD
        )

    def _remove_expired(self, time: float) -> None:
        for track_id, link in list(self._links.items()):
            if time - link.last_time > self.lost_seconds:
                self._links.pop(track_id).rivals.clear()
