"""Live sources: cameras and streams, which produce frames in real time."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import count

import cv2

from ..errors import InputError
from .video import Frame

RECONNECT_SECONDS = 60.0  # timeout for reconnecting to a dropped stream
RETRY_SECONDS = 0.5
BACKLOG = 4  # maximum number of queued frames; older ones are dropped

logger = logging.getLogger(__name__)


class LiveFrames:
    """
    Reads frames on a background thread, drops those that are not consumed in time, and reconnects.

    Args:
        connect: opens the source and returns its frames.
        label: names the source in messages.
    """

    def __init__(self, connect: Callable[[], Iterator[Frame]], label: str) -> None:
        self.connect, self.label = connect, label
        self.backlog: deque[Frame | Exception] = deque(maxlen=BACKLOG)
        self.arrived = threading.Condition()
        self.stopped = threading.Event()
        threading.Thread(target=self._read_frames, daemon=True).start()

    @property
    def is_waiting(self) -> bool:
        return not self.backlog

    def __iter__(self) -> Iterator[Frame]:
        try:
            while True:
                with self.arrived:
                    self.arrived.wait_for(lambda: self.backlog)
                    item = self.backlog.popleft()
                if isinstance(item, Exception):
                    raise item
                yield item
        finally:
            self.stopped.set()

    def _enqueue_item(self, item: Frame | Exception) -> None:
        with self.arrived:
            self.backlog.append(item)
            self.arrived.notify()

    def _read_frames(self) -> None:
        last_time, last_number, last_arrival = 0.0, 0, None
        while not self.stopped.is_set():
            offset: float | None = None
            number_offset = last_number
            try:
                for frame in self.connect():
                    if offset is None:  # Each connection starts at time 0; add the outage.
                        offset = last_time + time.monotonic() - last_arrival if last_arrival else 0
                    last_time, last_arrival = frame.time + offset, time.monotonic()
                    last_number = number_offset + frame.number
                    self._enqueue_item(Frame(frame.image, last_time, last_number))
                    if self.stopped.is_set():
                        return
            except Exception as error:
                if last_arrival is None or not isinstance(error, InputError):
                    return self._enqueue_item(error)
            if last_arrival is None or time.monotonic() - last_arrival > RECONNECT_SECONDS:
                return self._enqueue_item(InputError(f"{self.label}: sends no more frames"))
            if offset is not None and not self.stopped.is_set():
                logger.warning(f"{self.label}: the stream dropped; reconnecting")
            self.stopped.wait(RETRY_SECONDS)


def read_webcam(index: int) -> Iterator[Frame]:
    camera, start = cv2.VideoCapture(index), time.perf_counter()
    try:
        if not camera.isOpened():
            raise InputError(f"webcam {index}: cannot be opened")
        for number in count(1):
            if (image := camera.read()[1]) is None:
                return
            yield Frame(image, time.perf_counter() - start, number)
    finally:
        camera.release()
