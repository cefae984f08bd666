"""HOTA, CLEAR and identity scores, equal to TrackEval's."""

import logging
from collections import Counter, defaultdict
from typing import Any

from tabulate import tabulate
from trackeval.metrics import CLEAR

from .comparison import Comparison, read_comparisons
from .preprocessing import split_by_class
from .sparse_metrics import SparseHOTA, SparseIdentity, build_sequence_data

__all__ = [
    "COMBINED",
    "Comparison",
    "Scores",
    "compute_scores",
    "format_table",
    "read_comparisons",
]

COMBINED = "COMBINED"
Scores = dict[str, float]
_METRICS = (SparseHOTA(), CLEAR({"PRINT_CONFIG": False}), SparseIdentity({"PRINT_CONFIG": False}))
_RawScores = list[dict[str, Any]]  # TrackEval's result for each of `_METRICS`

logger = logging.getLogger(__name__)


def compute_scores(comparisons: list[Comparison]) -> dict[str, Scores]:
    """
    Return the scores of each sequence, and of all under `COMBINED`. Ratios are in percent.

    Results with class names are matched only within each class of the ground truth, and those
    rows sum over the classes. With several classes, each also has a row `COMBINED/CLASS`.
    """
    gt_names = {name.lower() for c in comparisons for name in c.ground_truth.class_names}
    by_sequence, by_class = {}, defaultdict(list)
    unscored_counts: Counter[str] = Counter()
    for comparison in comparisons:
        parts = []
        for name, class_rows in split_by_class(comparison).items():
            if name is None or name in gt_names:
                parts.append(_evaluate(class_rows.select(comparison)))
                by_class[name].append(parts[-1])
            else:
                unscored_counts[name] += len(class_rows.result_rows)
        parts = parts or [_evaluate(comparison._replace(results=comparison.results[:0]))]
        by_sequence[comparison.name] = parts[0] if len(parts) == 1 else _combine(parts)
    if unscored_counts:
        logger.warning(
            f"the ground truth has only the classes {sorted(gt_names)}; "
            f"result boxes that are not scored: {dict(unscored_counts)}"
        )

    rows = by_sequence | {COMBINED: _combine(list(by_sequence.values()))}
    if len(by_class) > 1 and None not in by_class:
        rows |= {f"{COMBINED}/{name}": _combine(parts) for name, parts in by_class.items()}
    return {name: _summarize(*raw_scores) for name, raw_scores in rows.items()}


def format_table(scores: dict[str, Scores]) -> str:
    """Format the result of `compute_scores` as a Markdown table."""
    rows = [{"": name, **row} for name, row in scores.items()]
    return tabulate(rows, headers="keys", tablefmt="pipe", floatfmt=".1f")


def _evaluate(comparison: Comparison) -> _RawScores:
    data = build_sequence_data(comparison)
    return [metric.eval_sequence(data) for metric in _METRICS]


def _combine(parts: list[_RawScores]) -> _RawScores:
    return [
        metric.combine_sequences({key: part[index] for key, part in enumerate(parts)})
        for index, metric in enumerate(_METRICS)
    ]


def _summarize(hota: dict[str, Any], clear: dict[str, Any], identity: dict[str, Any]) -> Scores:
    ratios = {key: hota[key].mean() for key in ("HOTA", "DetA", "AssA")}
    ratios |= {key: clear[key] for key in ("MOTA", "MOTP")}
    ratios |= {key: identity[key] for key in ("IDF1", "IDP", "IDR")}
    count_keys = ("MT", "ML", "CLR_FP", "CLR_FN", "IDSW", "Frag")
    counts = {key.removeprefix("CLR_"): int(clear[key]) for key in count_keys}
    return {key: 100 * float(value) for key, value in ratios.items()} | counts
