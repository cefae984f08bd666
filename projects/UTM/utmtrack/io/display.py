"""Conversion of decoded video frames to the images that a player shows."""

import struct

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from .images import check_image_size, convert_to_uint8


class DisplayConverter:
    """
    Applies a stream's color range and matrix, container crop, sample aspect ratio and display
    matrix (flips, and rotation by the nearest multiple of 90 degrees), in that order.
    """

    def __init__(self, stream: av.VideoStream, label: str) -> None:
        self.label = label
        self.reformatter = VideoReformatter()  # A frame's own is initialized anew for each frame.
        self.sample_aspect_ratio = float(stream.sample_aspect_ratio or 1)
        crop = stream.codec_context.coded_side_data.get("frame_cropping", bytes(16))
        self.crop = struct.unpack("<4I", crop)  # top, bottom, left, right
        self.matrix: np.ndarray | None = None

    def convert_frame(self, frame: av.VideoFrame) -> np.ndarray:
        """Return `frame` as an (H, W, 3) BGR uint8 array."""
        if self.matrix is None:  # A matrix in the bitstream may come with the first frame only.
            data = frame.side_data.get("DISPLAYMATRIX")
            self.matrix = np.eye(3) if data is None else np.frombuffer(bytes(data), np.int32)
        if frame.format.name.startswith("gray16"):  # raw values of a thermal or depth sensor
            gray = convert_to_uint8(frame.to_ndarray(format="gray16le"))
            image: np.ndarray = cv2.cvtColor(gray, cv2.COLOR_GRAY2BGR)
        else:
            image = self.reformatter.reformat(frame, format="bgr24").to_ndarray()

        top, bottom, left, right = self.crop
        if top + bottom < frame.height and left + right < frame.width:
            image = image[top : frame.height - bottom, left : frame.width - right]
        height, width = image.shape[0], max(round(image.shape[1] * self.sample_aspect_ratio), 1)
        check_image_size(height, width, self.label)
        if width != image.shape[1]:
            image = cv2.resize(image, (width, height))

        # The matrix maps (x, y) to (a x + c y, b x + d y).
        (a, b), (c, d) = self.matrix.reshape(3, 3)[:2, :2].tolist()
        if abs(b) > abs(a):
            image, a, d = cv2.transpose(image), c, b
        if a < 0:
            image = cv2.flip(image, 1)
        if d < 0:
            image = cv2.flip(image, 0)
        return np.ascontiguousarray(image)
