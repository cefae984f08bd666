"""The archive that the MOTChallenge server accepts."""

import io
import zipfile
from collections import Counter
from pathlib import Path

from ..errors import InputError
from ..io.files import write_atomically
from ..io.mot_format import format_rows
from ..io.sequence import Sequence, find_sequences
from .comparison import find_result_file, read_results


def write_submission(
    sequence_directories: Path | list[Path], results_directory: Path, archive_path: Path
) -> int:
    """
    Validate the result of each sequence and pack it as `NAME.txt` at the top of a zip archive.
    Return the number of sequences.

    Args:
        sequence_directories: directories of sequences, or a benchmark with `train/` and `test/`.
    """
    if archive_path.suffix.lower() != ".zip":
        raise InputError(f"{archive_path}: the archive's name must end in .zip")
    if isinstance(sequence_directories, Path):
        sequence_directories = [sequence_directories]
    sequences = [s for path in sequence_directories for s in _find_benchmark_sequences(path)]
    for name, count in Counter(sequence.name for sequence in sequences).items():
        if count > 1:
            raise InputError(f"{count} sequences are named {name!r}; expected unique names")

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for sequence in sequences:
            path = find_result_file(results_directory, sequence.name)
            table = read_results(path, sequence.name)
            if archive_path.exists() and archive_path.samefile(path):
                raise InputError(f"{archive_path}: is an input; choose another output name")
            if sequence.length:
                table.check_length(sequence.length)
            rows = format_rows(table.frames, table.ids, table.boxes, table.scores)
            archive.writestr(f"{sequence.name}.txt", rows)
    write_atomically(archive_path, buffer.getvalue())
    return len(sequences)


def _find_benchmark_sequences(directory: Path) -> list[Sequence]:
    splits = [path for name in ("train", "test") if (path := directory / name).is_dir()]
    sequences = [sequence for path in splits or [directory] for sequence in find_sequences(path)]
    if not sequences:
        raise InputError(f"{directory}: contains no sequences")
    return sequences
