"""Keeps the tracklets' embeddings and their memory up to date."""

import numpy as np

from .clock import Clock
from .evidence import ImageBranch, NetworkOutputs
from .management import Decisions
from .options import TrackerOptions
from .tracklets import NO_SLOT, Tracklets

MIN_KNOWN_SCORE = 0.1  # below it, the box head does not know the object, nor its visibility
MIN_MATCH_SCORE = 0.7  # the memory takes no detection that may well show another object


def update_appearance(
    tracklets: Tracklets,
    decisions: Decisions,
    network: NetworkOutputs,
    images: ImageBranch,
    time: float,
    options: TrackerOptions,
) -> None:
    """Give each tracklet that was observed on this keyframe the embedding of its measurement."""
    outputs, proposal_count = network.outputs, len(network.proposal_indices)
    sources = np.full(len(tracklets), -1)
    sources[network.proposal_indices] = np.arange(proposal_count)
    detections = decisions.detections
    sources = np.where(detections >= 0, proposal_count + detections, sources)
    observed = np.flatnonzero(tracklets.observed_times == time)
    sources, is_new = sources[observed], tracklets.slots[observed] == NO_SLOT
    tracklets.embeddings[observed, 1] = outputs.embeddings[sources]
    tracklets.embeddings[observed[is_new], 0] = outputs.embeddings[sources[is_new]]

    is_supported = np.concatenate([np.ones(proposal_count, bool), network.is_supported])
    is_known = is_supported & (outputs.scores > MIN_KNOWN_SCORE)
    is_visible = ~is_known | (outputs.visibility > options.memory_visibility)
    is_due = Clock.has_elapsed(tracklets.memory_times[observed], options.memory_interval, time)
    is_reliable = is_visible[sources] & (decisions.match_scores[observed] > MIN_MATCH_SCORE)
    is_stored = tracklets.is_active[observed] & is_due & (is_reliable | is_new)
    if len(stored := observed[is_stored]):
        new, used_slots = observed[is_stored & is_new], tracklets.slots[tracklets.slots != NO_SLOT]
        tracklets.slots[new] = images.allocate_slots(len(new), used_slots)
        tracklets.embeddings[stored, 0] = images.update_memory(
            tracklets.slots[stored], outputs, sources[is_stored]
        )
        tracklets.memory_times[stored] = time
