"""Frame numbers and times of a video stream, derived from its packets."""

import heapq
import math
from collections import deque
from collections.abc import Iterator

import av

MAX_REORDER_DEPTH = 16  # frames; the limit of H.264 and HEVC

type NumberedFrame = tuple[av.VideoFrame, float, int]  # frame, time in seconds, frame number


class Timeline:
    """
    Assigns each decoded frame its number and time.

    A decoder outputs frames in display order, so the n-th frame takes the n-th smallest packet
    timestamp. That also holds in containers that store only decoding timestamps, such as AVI.
    A packet that yields no frame keeps its number and timestamp, so later frames do not shift.

    Args:
        time_base: seconds per unit of the packets' `pts`.
        fps: the stream's nominal frame rate.
    """

    def __init__(self, time_base: float, fps: float) -> None:
        self.time_base, self.fps = time_base, fps
        self.pending: set[int] = set()  # pts of the packets that have not yielded a frame
        self.error_count = 0  # of the decoder
        self._timestamps: list[int] = []  # heap of the pts that no frame has taken
        self._frames: deque[av.VideoFrame] = deque()
        self._skipped: list[int] = []  # pts without a frame since the last frame
        self._number, self._time = 0, -1 / fps
        self._origin: float | None = None

    def add_packet(self, pts: int) -> None:
        heapq.heappush(self._timestamps, pts)
        self.pending.add(pts)

    def add_frame(self, frame: av.VideoFrame) -> None:
        self.pending.discard(frame.pts)
        self._frames.append(frame)

    def pop_frames(self, is_final: bool = False) -> Iterator[NumberedFrame]:
        """Yield the frames whose number is certain; all of them if `is_final`."""
        while self._frames:
            if not self._timestamps or self._timestamps[0] not in self.pending:
                yield self._pop_frame()
            elif is_final or len(self._frames) > MAX_REORDER_DEPTH:
                self._skipped.append(heapq.heappop(self._timestamps))
                self.pending.remove(self._skipped[-1])
            else:
                return

    def _pop_frame(self) -> NumberedFrame:
        frame, skipped, self._skipped = self._frames.popleft(), self._skipped, []
        seconds = heapq.heappop(self._timestamps) * self.time_base if self._timestamps else math.nan
        if self._origin is None:
            self._origin = skipped[0] * self.time_base if skipped and self.error_count else seconds
        time = seconds - self._origin
        if not time > self._time:  # The timestamp is missing, repeated or restarted.
            time = self._time + 1 / self.fps
            self._origin = self._origin if math.isnan(seconds) else seconds - time
        lost_count = len(skipped)
        if frame.interlaced_frame or not self.error_count:
            # Second fields and invisible reference frames have packets, but take no time.
            lost_count = min(lost_count, max(round((time - self._time) * self.fps) - 1, 0))
        self._number, self._time = self._number + lost_count + 1, time
        return frame, time, self._number
