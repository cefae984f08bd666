"""Pairs ground truth with results."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..io.files import get_sequence_name
from ..io.ground_truth import GroundTruth, read_ground_truth
from ..io.mot_format import LABELS_NAME, MotTable, check_tracks, read_table
from ..io.sequence import Sequence, find_parent_sequence, find_sequences
from ..io.unfinished import UnfinishedMarker

# The `utm track` format of each suffix, in order of preference.
_FORMATS = {".txt": "mot", ".csv": "csv", ".jsonl": "jsonl", ".cvat.zip": "cvat"}
_FORMATS |= {".dataset.zip": "dataset", ".zip": "cvat"}
_SUMMARY_SUFFIXES = (".tracks.csv", ".counts.csv")  # beside the results, and without boxes

logger = logging.getLogger(__name__)


class Comparison(NamedTuple):
    """One sequence's ground truth and results."""

    name: str
    ground_truth: GroundTruth
    results: MotTable


def read_comparisons(ground_truth_path: Path, results_path: Path) -> list[Comparison]:
    """
    Args:
        ground_truth_path: a file, a sequence, or a directory of sequences or of files.
        results_path: a file, or a directory with a file named after each sequence.
    """
    gt_files = _find_ground_truth_files(ground_truth_path)
    if len(gt_files) > 1 and not results_path.is_dir():
        raise InputError(
            f"{results_path}: expected a directory, as {ground_truth_path} has "
            f"{len(gt_files)} sequences"
        )
    ground_truths = {name: read_ground_truth(path, name) for name, path in gt_files.items()}
    needs_classes = len({n.lower() for gt in ground_truths.values() for n in gt.class_names}) > 1

    comparisons = []
    for name, ground_truth in ground_truths.items():
        path = results_path
        if path.is_dir():
            path = find_result_file(path, name, needs_classes)
        results = _name_class_numbers(read_results(path, name), ground_truth.class_names)
        if needs_classes and len(results) and results.classes is None:
            logger.warning(
                f"{path} has no classes, so all classes are scored as one; "
                "`utm track --format csv` writes them"
            )
        sequence = find_parent_sequence(gt_files[name])
        if sequence and sequence.length:
            ground_truth.table.check_length(sequence.length)
            results.check_length(sequence.length)
        comparisons.append(_unify_units(Comparison(name, ground_truth, results), sequence))
    return comparisons


def find_result_file(directory: Path, name: str, needs_classes: bool = False) -> Path:
    """Return the result file of sequence `name`; with `needs_classes`, MOT text comes last."""
    suffixes = sorted(_FORMATS, key=lambda suffix: needs_classes and suffix == ".txt")
    paths = (directory / f"{name}{suffix}" for suffix in suffixes)
    return next(filter(Path.exists, paths), directory / f"{name}.txt")


def read_results(path: Path, name: str) -> MotTable:
    """Read the tracks of sequence `name`, which must be complete."""
    if not path.exists():
        raise InputError(f"{path}: no results for sequence {name}")
    marker = UnfinishedMarker(path.parent, get_sequence_name(path))
    formats = (name for suffix, name in _FORMATS.items() if path.name.lower().endswith(suffix))
    if next(formats, "mot") in marker.read():
        raise InputError(
            f"{path}: is partial; track it again, or delete {marker.path.name} to use it"
        )
    return check_tracks(read_table(path))


def _find_ground_truth_files(path: Path) -> dict[str, Path]:
    if not path.is_dir():
        sequence = find_parent_sequence(path)
        return {sequence.name if sequence else get_sequence_name(path): path}
    if sequences := find_sequences(path):
        return {sequence.name: sequence.ground_truth_file for sequence in sequences}
    files = (file for file in path.glob("[!.]*") if file.suffix in _FORMATS)
    tables = (f for f in files if f.name != LABELS_NAME and not f.name.endswith(_SUMMARY_SUFFIXES))
    names = sorted(set(map(get_sequence_name, tables)))
    if not names:
        raise InputError(f"{path}: contains no ground truth (SEQUENCE/gt/gt.txt or NAME.txt)")
    return {name: find_result_file(path, name, needs_classes=True) for name in names}


def _name_class_numbers(results: MotTable, gt_names: list[str]) -> MotTable:
    """Name the classes of `results` after the ground truth's, if the file has only numbers."""
    if results.classes is None or results.class_names:
        return results
    numbers = results.classes.tolist()
    if all(name.isdecimal() for name in gt_names):
        return results.with_class_labels(list(map(str, numbers)))
    if len(set(numbers)) == len(gt_names) == 1:
        return results.with_class_labels(gt_names * len(numbers))
    names = dict(enumerate(gt_names, 0 if 0 in numbers else 1))
    logger.warning(f"{results.path} has class numbers without names; assuming {names}")
    return results.with_class_labels([names.get(number, str(number)) for number in numbers])


def _unify_units(comparison: Comparison, sequence: Sequence | None) -> Comparison:
    """Convert normalized boxes to pixels if the other side is in pixels."""
    name, ground_truth, results = comparison
    table = ground_truth.table
    if table.is_normalized == results.is_normalized or not (len(table) and len(results)):
        return comparison
    if sequence is None:
        raise InputError(
            f"{(table if table.is_normalized else results).path}: the boxes are normalized to "
            "0..1; pass the ground truth as a sequence directory, which gives the image size"
        )
    from ..io.image_size import read_image_size  # imports the decoders

    size = read_image_size(sequence)
    ground_truth = replace(ground_truth, table=table.convert_to_pixels(size))
    return Comparison(name, ground_truth, results.convert_to_pixels(size))
