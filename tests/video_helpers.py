"""Helpers of the tests of video input and `utm track`."""

from fractions import Fraction
from functools import cache

import av
import numpy as np

from utmtrack.inference.build import load_predictor


def make_numbered_images(count):
    """Return 64x48 images whose eight vertical bars are the bits of their frame number."""
    bars = 255 * np.unpackbits(np.arange(1, count + 1, dtype=np.uint8)[:, None], axis=1)
    return [np.tile(row.repeat(8)[:, None], (48, 1, 3)) for row in bars]


def decode_number(image):
    """Return the frame number that an image of `make_numbered_images` shows."""
    return int(np.packbits(image[24, 4::8, 0] > 127)[0])


def encode_video(path, images, codec="libx264", configure=None, edit=None, start=0, **options):
    """Encode at 10 fps. `configure` modifies the stream, and `edit` the list of packets."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10, options)
        context = stream.codec_context
        context.height, context.width = images[0].shape[:2]
        context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        context.time_base, context.thread_count = Fraction(1, 10), 1
        if configure:
            configure(stream)
        packets = []
        for index, image in enumerate(images, start):
            frame = av.VideoFrame.from_ndarray(image, format="bgr24")
            frame.pts, frame.time_base = index, Fraction(1, 10)
            packets += stream.encode(frame)
        packets += stream.encode()
        if edit:
            edit(packets)
        container.mux(packets)
    return path


def read_rows(path):
    return np.loadtxt(path, delimiter=",", ndmin=2)


load_shared_predictor = cache(load_predictor)


def share_predictors(monkeypatch, *options):
    """Load each model once, not in every run of the command. `options` are prepended."""
    monkeypatch.setattr(
        "utmtrack.inference.build.load_predictor",
        lambda *arguments: load_shared_predictor(*arguments[:3], (*options, *arguments[3])),
    )
