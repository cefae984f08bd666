"""
TrackEval's HOTA and identity metrics over the pairs of ids whose boxes overlap. TrackEval holds
over 20 dense (ground-truth ids, result ids) matrices, of 3.2 GB each for 20,000 ids.
"""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array, eye_array, hstack
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from trackeval.metrics import HOTA, Identity

from .comparison import Comparison
from .preprocessing import EPSILON, MATCH_IOU, iterate_scored_rows


class SparseIous:
    """
    A list of per-frame IoU matrices that stores only their positive entries.

    Attributes:
        frames: for each frame, the shape of its matrix and the flat positions and values of
            those entries.
    """

    def __init__(self) -> None:
        self.frames: list[tuple[tuple[int, ...], np.ndarray, np.ndarray]] = []

    def append(self, ious: np.ndarray) -> None:
        positions = np.flatnonzero(ious > 0)
        self.frames.append((ious.shape, positions, ious.take(positions)))

    def __getitem__(self, index: int) -> np.ndarray:
        shape, positions, values = self.frames[index]
        ious = np.zeros(shape)
        ious.put(positions, values)
        return ious


def build_sequence_data(comparison: Comparison) -> dict[str, Any]:
    """
    Return the input of TrackEval's `eval_sequence`, with ids renumbered from 0, and in addition:

    - `gt_lengths`, `tracker_lengths`: the number of boxes of each id;
    - `pairs`: (2, P) the ground-truth and result ids whose boxes overlap in some frame;
    - `pair_indices`: for each frame, the index in `pairs` of each positive IoU.
    """
    ious, gt_rows, result_rows = SparseIous(), [], []
    for frame_gt_rows, frame_result_rows, frame_ious in iterate_scored_rows(comparison):
        gt_rows.append(frame_gt_rows)
        result_rows.append(frame_result_rows)
        ious.append(frame_ious)
    data: dict[str, Any] = {"num_timesteps": len(gt_rows), "similarity_scores": ious}
    sides = {
        "gt": (comparison.ground_truth.table.ids, gt_rows),
        "tracker": (comparison.results.ids, result_rows),
    }
    for side, (ids, rows) in sides.items():
        _, ids, lengths = np.unique(
            ids[_concatenate(rows)], return_inverse=True, return_counts=True
        )
        data[f"{side}_ids"], data[f"{side}_lengths"] = _split_like(ids, rows), lengths
        data[f"num_{side}_ids"], data[f"num_{side}_dets"] = len(lengths), len(ids)

    stride, keys = max(data["num_tracker_ids"], 1), []
    for (shape, positions, _), gt_ids, result_ids in zip(
        ious.frames, data["gt_ids"], data["tracker_ids"], strict=True
    ):
        row_indices, column_indices = np.divmod(positions, max(shape[1], 1))
        keys.append(gt_ids[row_indices] * stride + result_ids[column_indices])
    pair_keys, pair_indices = np.unique(_concatenate(keys), return_inverse=True)
    data["pairs"] = np.array(np.divmod(pair_keys, stride))
    data["pair_indices"] = _split_like(pair_indices, keys)
    return data


class SparseHOTA(HOTA):
    def eval_sequence(self, data: dict[str, Any]) -> dict[str, Any]:
        """Evaluate the output of `build_sequence_data`."""
        if not data["num_gt_dets"] or not data["num_tracker_dets"]:
            return super().eval_sequence(data)
        ious = data["similarity_scores"]
        gt_lengths = data["gt_lengths"][data["pairs"][0]]
        result_lengths = data["tracker_lengths"][data["pairs"][1]]
        total_lengths = gt_lengths + result_lengths

        # The alignment of two ids is the Jaccard index of their boxes, with soft matches.
        soft_counts = np.zeros(len(total_lengths))
        for index, pair_indices in enumerate(data["pair_indices"]):
            matrix, (_, positions, values) = ious[index], ious.frames[index]
            unions = (matrix.sum(0) + matrix.sum(1)[:, None] - matrix).take(positions)
            soft_counts[pair_indices] += np.where(unions > EPSILON, values / unions, 0)
        alignments = soft_counts / (total_lengths - soft_counts)

        matched_pairs, matched_ious = [], []
        for (shape, positions, values), pair_indices in zip(
            ious.frames, data["pair_indices"], strict=True
        ):
            affinities = np.zeros(shape)
            affinities.put(positions, alignments[pair_indices] * values)
            is_matched = np.zeros(shape, bool)
            is_matched[linear_sum_assignment(-affinities)] = True
            matched_pairs.append(pair_indices[is_matched.take(positions)])
            matched_ious.append(values[is_matched.take(positions)])
        pairs, pair_ious = np.concatenate(matched_pairs), np.concatenate(matched_ious)

        sums = []
        for threshold in self.array_labels:
            is_true = pair_ious >= threshold - EPSILON
            counts = np.bincount(pairs[is_true], minlength=len(total_lengths))
            denominators = (total_lengths - counts, gt_lengths, result_lengths)
            association = [(counts**2 / denominator).sum() for denominator in denominators]
            sums.append([is_true.sum(), pair_ious[is_true].sum(), *association])
        true_positives, *totals = np.array(sums).T
        means = totals / np.maximum(true_positives, 1)
        return self._compute_final_fields(
            dict(zip(("LocA", "AssA", "AssRe", "AssPr"), means, strict=True))
            | {"HOTA_TP": true_positives}
            | {"HOTA_FN": data["num_gt_dets"] - true_positives}
            | {"HOTA_FP": data["num_tracker_dets"] - true_positives}
        )


class SparseIdentity(Identity):
    def eval_sequence(self, data: dict[str, Any]) -> dict[str, Any]:
        """Evaluate the output of `build_sequence_data`."""
        if not data["num_gt_dets"] or not data["num_tracker_dets"]:
            return super().eval_sequence(data)
        values = np.concatenate([values for *_, values in data["similarity_scores"].frames])
        pair_indices = np.concatenate(data["pair_indices"])[values >= MATCH_IOU]
        pair_indices, counts = np.unique(pair_indices, return_counts=True)
        gt_count = data["num_gt_ids"]
        # The solver needs a full matching and non-zero weights: each ground-truth id gets a
        # column that stands for no match, and 1 is added to every weight.
        weights = coo_array(
            (counts + 1, tuple(data["pairs"][:, pair_indices])), (gt_count, data["num_tracker_ids"])
        )
        weights = hstack([weights, eye_array(gt_count)], format="csr")
        matching = min_weight_full_bipartite_matching(weights, maximize=True)
        true_positives = int(weights[matching].sum()) - gt_count
        return self._compute_final_fields(
            {
                "IDTP": true_positives,
                "IDFN": data["num_gt_dets"] - true_positives,
                "IDFP": data["num_tracker_dets"] - true_positives,
            }
        )


def _concatenate(arrays: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.zeros(0, int), *arrays])


def _split_like(array: np.ndarray, parts: list[np.ndarray]) -> list[np.ndarray]:
    return np.split(array, np.cumsum([len(part) for part in parts], dtype=int))[:-1]
