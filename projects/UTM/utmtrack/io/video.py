"""Reading and writing video through FFmpeg's libraries."""

import errno
import logging
import math
import os
from collections.abc import Iterator
from fractions import Fraction
from itertools import dropwhile
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.format import Flags
from av.stream import Disposition

from ..errors import InputError
from .display import DisplayConverter
from .images import check_image_size
from .sequence import ASSUMED_FPS
from .timeline import NumberedFrame, Timeline

TIMEOUT = 10.0  # seconds without data from a network
# Per codec. By default FFmpeg starts more threads than there are cores, which slows tracking.
THREADS = min(cv2.getNumberOfCPUs(), 16)
NETWORK_OPTIONS = {
    "analyzeduration": "300000",  # microseconds; the default delays the first frame by 5 s
    "rtsp_flags": "prefer_tcp",  # UDP loses packets, but some cameras offer nothing else
}

logger = logging.getLogger(__name__)


class Frame(NamedTuple):
    image: np.ndarray  # (H, W, 3), BGR
    time: float  # in seconds from frame 1
    number: int  # in the source, from 1; a frame that is missing or damaged leaves a gap


class VideoReader:
    """
    A video file or stream. Iterating yields each frame as a player shows it, and closes the reader.

    Args:
        url: a URL or an absolute path.
        label: replaces `url`, which may hold a password, in messages.
    """

    def __init__(self, url: str, label: str) -> None:
        self.label = label
        options, timeout = (NETWORK_OPTIONS, TIMEOUT) if "://" in url else ({}, None)
        try:
            self.container = av.open(url, options=options, timeout=timeout)
        except av.FFmpegError as error:
            raise InputError(f"{label}: cannot be opened as a video: {error.strerror}") from None
        self.format_name, flags = self.container.format.name, self.container.format.flags
        streams = [
            stream
            for stream in self.container.streams.video
            if stream.codec_context and Disposition.attached_pic not in stream.disposition
        ]
        if not streams or self.format_name == "tty":  # FFmpeg renders text files as "tty" video.
            self.container.close()
            raise InputError(f"{label}: holds no video stream that can be decoded")
        self.stream = max(streams, key=lambda stream: Disposition.default in stream.disposition)
        codec = self.stream.codec_context
        check_image_size(codec.height, codec.width, label)
        codec.thread_type, codec.thread_count = "AUTO", THREADS

        self._is_raw = bool(flags & Flags.no_timestamps.value)
        self._may_restart = bool(flags & Flags.ts_discont.value)
        # Without a container, average_rate is FFmpeg's default of 25; the bitstream has the rate.
        rate = (self._is_raw and codec.framerate) or self.stream.average_rate
        self.fps = float(rate or self.stream.guessed_rate or ASSUMED_FPS)
        self.seconds = (self.container.duration or 0) / av.time_base
        # An estimate, because headers can be wrong.
        self.length = self.stream.frames or round(self.seconds * self.fps) or None
        self._time_base = 1 / self.fps if self._is_raw else float(self.stream.time_base)
        self._demuxed_seconds = 0.0  # the latest end time of a packet of any stream
        self._is_tail_damaged = False  # whether the last packet was damaged

    def close(self) -> None:
        self.container.close()

    def __iter__(self) -> Iterator[Frame]:
        converter, start, last_number = DisplayConverter(self.stream, self.label), 0.0, 0
        with self.container:
            for frame, time, number in self._read_frames():
                if number > last_number + 1:
                    numbers = ", ".join(map(str, range(last_number + 1, number)))
                    logger.warning(f"{self.label}: skipped frame {numbers}: cannot be decoded")
                last_number = number
                if self.format_name == "mpjpeg":  # It has no timestamps; use the arrival time.
                    now = perf_counter()
                    start = start or now
                    time = now - start
                yield Frame(converter.convert_frame(frame), time, number)

    def demux_container(self) -> Iterator[av.Packet]:
        """Yield the packets of all streams, then the empty ones that drain the decoders."""
        try:
            yield from self.container.demux()
        except OSError as error:
            # An HTTP body without a length ends with its connection, which FFmpeg reports as EIO.
            if error.errno != errno.EIO or self.container.size is not None:
                raise
            packet: av.Packet = av.Packet()
            packet.stream = self.stream
            yield packet

    def _read_frames(self) -> Iterator[NumberedFrame]:
        timeline = Timeline(self._time_base, self.fps)
        try:
            for frame in self._decode_all(timeline):
                timeline.add_frame(frame)
                yield from timeline.pop_frames()
        except av.FFmpegError as error:
            yield from timeline.pop_frames(is_final=True)
            raise InputError(f"{self.label}: damaged or cut off: {error.strerror}") from None
        yield from timeline.pop_frames(is_final=True)

        # An AVI's duration is its header's frame count, which is often wrong. That of a raw or a
        # transport stream is an estimate.
        has_duration = not (self.format_name == "avi" or self._is_raw or self._may_restart)
        is_short = self._demuxed_seconds < self.seconds - max(0.5, 2 / self.fps)
        if self._is_tail_damaged or (has_duration and is_short):
            position = f"{self._demuxed_seconds:.1f} of {self.seconds:.1f} seconds"
            raise InputError(f"{self.label}: cut off at {position}")

    def _decode_all(self, timeline: Timeline) -> Iterator[av.VideoFrame]:
        """Yield the frames in display order, and report packets and errors to `timeline`."""
        keyframe_pts, has_started = None, False
        for packet in self._demux_packets():
            # Packets before the first keyframe or outside the edit list are not part of the video.
            has_started |= packet.is_keyframe
            if has_started and packet.pts is not None and not packet.is_discard:
                timeline.add_packet(packet.pts)
            frames = self._decode_packet(packet)
            timeline.error_count += has_started and frames is None
            for frame in frames or ():
                keyframe_pts = frame.pts if frame.key_frame else keyframe_pts
                yield frame

        # PyAV stops draining a decoder at a damaged frame, which loses the frames that its other
        # threads hold. Decode the last group of pictures again on one thread.
        if timeline.pending and os.path.isfile(self.container.name):
            reader = VideoReader(self.container.name, self.label)
            reader.stream.codec_context.thread_count = 1
            with reader.container:
                packets = reader._demux_packets()
                for packet in dropwhile(lambda p: keyframe_pts not in (None, p.pts), packets):
                    frames = reader._decode_packet(packet)
                    timeline.error_count += frames is None
                    yield from (frame for frame in frames or () if frame.pts in timeline.pending)
            self._is_tail_damaged = reader._is_tail_damaged

    def _decode_packet(self, packet: av.Packet) -> list[av.VideoFrame] | None:
        """Return the frames that the decoder outputs after `packet`, or None on an error."""
        if packet.size:
            self._is_tail_damaged = packet.is_corrupt
        try:
            return self.stream.decode(packet)
        except av.FFmpegError as error:
            # Decoders report damage with several error codes, among them -1 (EPERM).
            if isinstance(error, MemoryError):
                raise
            self._is_tail_damaged = True
            return None

    def _demux_packets(self) -> Iterator[av.Packet]:
        """
        Yield the stream's packets, then the empty one that drains the decoder. Each other packet
        has a `pts` in units of `_time_base`, continuous across restarts of the stream's clock.
        """
        period = max(round(1 / self.fps / self._time_base), 1)
        offset, last_dts, last_pts = 0, None, None
        for packet in self.demux_container():
            if packet.pts is not None:
                end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                self._demuxed_seconds = max(self._demuxed_seconds, end)
            if packet.stream is not self.stream:
                continue
            if packet.size:
                if self._may_restart and packet.dts is not None:
                    if last_dts is not None and packet.dts < last_dts:
                        offset += last_dts + period - packet.dts
                    last_dts = packet.dts
                # AVI stores no pts. FFmpeg's guesses for it are wrong with B-frames.
                pts = packet.dts if packet.pts is None or self.format_name == "avi" else packet.pts
                if pts is None or self._is_raw:
                    last_pts = 0 if last_pts is None else last_pts + period
                else:
                    last_pts = pts + offset
                packet.pts = last_pts
            yield packet


class VideoWriter:
    """
    Writes H.264 in a fragmented MP4, which stays playable if the process is killed.

    Args:
        size: (height, width). Images of another size are resized.
    """

    TIME_BASE = Fraction(1, 90000)
    BT_601 = 6  # FFmpeg's id of OpenCV's YUV matrix; without it, players guess from the size

    def __init__(self, path: Path, fps: float, size: tuple[int, int]) -> None:
        flags = {"movflags": "frag_keyframe+empty_moov+default_base_moof", "flush_packets": "1"}
        self.container = av.open(str(path.absolute()), "w", "mp4", options=flags)
        self.stream = self.container.add_stream(
            "libx264",
            Fraction(fps).limit_denominator(1001),
            # A constant quantizer skips rate control, which is a quarter of the encoding time.
            {"preset": "ultrafast", "qp": "30", "g": str(math.ceil(2 * fps))},
        )
        self.size = size
        codec = self.stream.codec_context
        codec.height, codec.width = (side + side % 2 for side in size)
        codec.pix_fmt, codec.time_base = "yuv420p", self.TIME_BASE
        codec.colorspace = self.BT_601
        # Frame threading overlaps encoding with tracking.
        codec.thread_type, codec.thread_count = "FRAME", THREADS

    def write(self, image: np.ndarray, time: float) -> None:
        if image.shape[:2] != self.size:
            image = cv2.resize(image, self.size[::-1])
        if self.size[0] % 2 or self.size[1] % 2:  # yuv420p needs even sides
            image = cv2.copyMakeBorder(
                image, 0, self.size[0] % 2, 0, self.size[1] % 2, cv2.BORDER_REPLICATE
            )
        planes: np.ndarray = cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)
        frame = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        frame.pts, frame.time_base = round(time / self.TIME_BASE), self.TIME_BASE
        self.container.mux(self.stream.encode(frame))

    def close(self) -> None:
        with self.container:
            self.container.mux(self.stream.encode())
