"""The frame size of a sequence, for labels that are read without its frames."""

from contextlib import closing

from ..errors import InputError
from .images import read_image
from .sequence import Sequence
from .video import VideoReader


def read_image_size(sequence: Sequence) -> tuple[int, int]:
    """Return (height, width) of the first frame or, without frames, from `seqinfo.ini`."""
    if sequence.images:
        return read_image(sequence.images[0]).shape[:2]
    if video := sequence.video:
        with closing(VideoReader(str(video.absolute()), str(video))) as reader:
            return next(iter(reader)).image.shape[:2]
    height, width = (sequence.info.get(key, "") for key in ("imheight", "imwidth"))
    if not all(text.isdecimal() and int(text) > 0 for text in (height, width)):
        raise InputError(
            f"{sequence.directory}: expected frames in img1/, one video file, or a seqinfo.ini "
            "with imWidth, imHeight and seqLength"
        )
    return int(height), int(width)
