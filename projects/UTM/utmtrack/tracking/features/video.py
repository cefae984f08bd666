import math

import numpy as np

from ..tracklets import TENTATIVE
from .context import FrameContext


def describe_video(context: FrameContext) -> np.ndarray:
    """Return (1, VIDEO_DIM): the kind of frame, and the video's statistics."""
    evidence, tracklets, statistics = context.evidence, context.tracklets, context.statistics
    means, camera = statistics.means, evidence.camera
    camera_shift = 0.0
    if camera is not None:
        center = context.extent / 2
        shift = camera.transform[:, :2] @ center + camera.transform[:, 2] - center
        camera_shift = math.hypot(*shift) / max(evidence.image_size)
    active_count = tracklets.active_count
    lost_count = int(np.count_nonzero(tracklets.ids != TENTATIVE)) - active_count
    values = [
        math.log(min(evidence.interval, 10)) / 2 + 1,
        math.log(min(evidence.detector_interval / evidence.interval, 30)),
        math.log1p(min(statistics.age, 10)),
        statistics.age == 0,
        evidence.has_detector_run,
        evidence.network is not None,
        camera is not None,
        camera is not None and camera.is_measured,
        math.log1p(300 * camera_shift),
        statistics.has_probabilities,
        statistics.score_range[0] == statistics.score_range[1],
        means["is_binary_score"],
        2 * means["matched_score"] - 1,
        math.log(1.02 - means["recall"]) + 2,
        math.log(1.02 - means["precision"]) + 2,
        math.log(means["birth_rate"] + 0.005) / 2 + 1,
        math.log(means["return_rate"] + 0.005) / 2 + 2,
        means["is_interior_birth"],
        3 * math.sqrt(max(means["is_outside"], 0)),
        3 * means["detection_overlap"],
        math.log1p(min(len(context.boxes), 50)) / 2,
        math.log1p(min(active_count, 50)) / 2,
        math.log1p(min(lost_count, 50)) / 2,
        math.asinh(active_count - means["active_count"]) / 2,
        2 * (means["positive_cosine"] - means["negative_cosine"]),
        4 * (means["positive_cosine"] - means["hardest_negative_cosine"]),
        statistics.has_samples("head_score"),
        2 * means["head_score"] - 1,
        4 * means["head_iou"] - 3,
        means["head_innovation"],
        2 * means["proposal_score"] - 1,
        4 * means["proposal_iou"] - 3,
    ]
    contrast = means["color_contrast"] - 1
    return np.concatenate([values, statistics.innovations, [contrast]], dtype=np.float32)[None]
