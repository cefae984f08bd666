"""Network streams and webcams, against servers on the loopback interface."""

import http.client
import itertools
import re
import socket
import socketserver
import struct
import threading
import time
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import av
import cv2
import numpy as np
import pytest

from scenes import make_linear_sequence
from utmtrack import Tracker
from utmtrack.io import live
from utmtrack.io.sources import Remote, Webcam
from utmtrack.io.video import Frame
from utmtrack.pipeline.runner import JobRunner
from video_helpers import decode_number, encode_video, make_numbered_images, share_predictors


@contextmanager
def run_server(server_class, handler_class):
    """Yield the port of a running server."""
    with server_class(("127.0.0.1", 0), handler_class) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@pytest.mark.parametrize(("name", "codec"), [("a.ts", "libx264"), ("a.webm", "libvpx")])
@pytest.mark.parametrize("has_length", [True, False])
def test_http_file_without_a_duration_is_read_once(tmp_path, name, codec, has_length):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(200)
            if has_length:
                self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content)

    content = encode_video(tmp_path / name, make_numbered_images(20), codec).read_bytes()
    if codec == "libvpx":  # Replace the Duration element with a Void one, as in a browser's files.
        content = re.sub(rb"\x44\x89\x88.{8}", b"\xec\x89" + bytes(9), content, count=1, flags=re.S)
    with run_server(ThreadingHTTPServer, Handler) as port:
        source = Remote(f"http://127.0.0.1:{port}/{name}")
        assert not source.is_live and source.name == "a"
        assert [decode_number(frame.image) for frame in source.read_frames()] == [*range(1, 21)]


def test_http_stream_in_real_time_is_live(tmp_path):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(200)
            self.end_headers()
            with suppress(OSError):
                for start in range(0, len(content), chunk_size):
                    self.wfile.write(content[start : start + chunk_size])
                    time.sleep(0.1)

    images = list(np.random.default_rng(0).integers(0, 255, (60, 48, 64, 3), np.uint8))
    content = encode_video(tmp_path / "a.ts", images, g="1", qp="10").read_bytes()
    chunk_size = len(content) // len(images)
    with run_server(ThreadingHTTPServer, Handler) as port:
        assert Remote(f"http://127.0.0.1:{port}/a.ts").is_live


@pytest.fixture
def camera(monkeypatch):
    """An MJPEG camera that closes the connection every 6 frames, and stops after 18."""
    monkeypatch.setattr(live, "RECONNECT_SECONDS", 1.0)
    monkeypatch.setattr(live, "RETRY_SECONDS", 0.05)
    jpegs = [cv2.imencode(".jpg", frame)[1].tobytes() for frame, _ in make_linear_sequence(18)]
    connections = itertools.chain([0], range(0, 18, 6))  # the first only reads the header

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if (start := next(connections, None)) is None:
                return self.send_error(503)
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            for jpeg in jpegs[start : start + 6]:
                head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
                self.wfile.write(head.encode() + jpeg + b"\r\n")
                time.sleep(0.05)

        def log_message(self, *_):
            pass

    with run_server(ThreadingHTTPServer, Handler) as port:
        yield f"http://admin:hunter2@127.0.0.1:{port}/door?token=hunter2"


def test_reconnection_keeps_ids_and_hides_the_password(camera, utm, tmp_path, monkeypatch):
    monkeypatch.setattr(live, "BACKLOG", 100)
    share_predictors(monkeypatch)
    status, output, messages = utm("track", camera, "-o", tmp_path, "--detector", "builtin")
    (result,) = tmp_path.iterdir()
    rows = np.loadtxt(result, delimiter=",")
    assert status == 1 and "reconnecting" in messages and "sends no more frames" in messages
    assert rows[:, 0].max() == 18 and set(rows[:, 1]) == {1, 2, 3}
    assert "hunter2" not in output + messages + result.name


@pytest.mark.parametrize("transport", ["TCP", "UDP"])
def test_rtsp_camera_with_one_transport(monkeypatch, transport):
    """The server has the minimum of RTSP (RFC 2326) and RTP (RFC 6184) to send H.264."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while request := self.rfile.readline():
                headers = http.client.parse_headers(self.rfile)
                offer = headers.get("Transport", transport)
                if match := re.search(r"client_port=(\d+)", offer):
                    self.client_port = int(match[1])
                status = "200 OK" if transport in offer else "461 Unsupported Transport"
                body = sdp * request.startswith(b"DESCRIBE")
                self.wfile.write(
                    f"RTSP/1.0 {status}\r\nCSeq: {headers['CSeq']}\r\nSession: 1\r\n"
                    f"Transport: {offer}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
                )
                if request.startswith(b"PLAY"):
                    self.send_packets()

        def send_packets(self):
            with socket.socket(type=socket.SOCK_DGRAM) as udp:
                for index, (timestamp, unit) in enumerate(units):
                    packet = struct.pack(">BBHII", 128, 96, index, timestamp, 1) + unit
                    if transport == "UDP":
                        udp.sendto(packet, ("127.0.0.1", self.client_port))
                    else:
                        self.wfile.write(struct.pack(">cxH", b"$", len(packet)) + packet)

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads = True

    monkeypatch.setattr(live, "RECONNECT_SECONDS", 0.0)
    monkeypatch.setattr(live, "BACKLOG", 100)
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 64, 48, "yuv420p"
    encoder.time_base, encoder.options = Fraction(1, 10), {"tune": "zerolatency"}
    units = [
        (9000 * index, unit.rstrip(b"\0"))
        for index, image in enumerate(make_numbered_images(40))
        for packet in encoder.encode(av.VideoFrame.from_ndarray(image, format="bgr24"))
        for unit in bytes(packet).split(b"\0\0\1")[1:]
    ]
    sdp = "v=0\r\ns=door\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"
    with run_server(Server, Handler) as port:
        source = Remote(f"rtsp://127.0.0.1:{port}/door")
        frames = list(itertools.islice(source.read_frames(), 10))
    assert source.is_live and source.name.startswith(f"127.0.0.1-{port}-door-")
    actual = [
        (frame.number, decode_number(frame.image), round(10 * frame.time)) for frame in frames
    ]
    assert actual == [(index + 1, index + 1, index) for index in range(10)]


def test_latency_of_a_fast_source_is_bounded():
    sent = threading.Event()

    def connect():
        yield from (Frame(None, index, index + 1) for index in range(1000))
        sent.set()
        time.sleep(5)

    frames = iter(live.LiveFrames(connect, "camera"))
    next(frames)
    assert sent.wait(5) and next(frames).time >= 1000 - live.BACKLOG
    frames.close()


def test_closed_stream_does_not_reconnect(caplog):
    closed, threads = threading.Event(), []

    def connect():
        threads.append(threading.current_thread())
        yield Frame(None, 0, 1)
        closed.wait(5)

    frames = iter(live.LiveFrames(connect, "gate"))
    next(frames)
    frames.close()
    closed.set()
    threads[0].join(5)
    assert len(threads) == 1 and not threads[0].is_alive() and "gate" not in caplog.text


def test_cameras_share_backbone_batches(tmp_path):
    class Camera(Webcam):
        def _read_frames(self):
            yield from (
                Frame(frame, t / 5, t + 1) for t, (frame, _) in enumerate(make_linear_sequence(3))
            )
            sent.release()
            raise OSError("unplugged")

    sent, cameras = threading.Semaphore(0), [Camera(index) for index in range(3)]
    assert all(camera.live_frames and sent.acquire(timeout=10) for camera in cameras)
    predictor, batch_sizes = (
        Tracker(backend="torch").network,
        [],
    )
    predictor.batch_size = 2
    predictor.dense[True].layers.register_forward_pre_hook(
        lambda _, x: batch_sizes.append(len(x[0]))
    )
    JobRunner(predictor, tmp_path).run(cameras)
    results = [np.loadtxt(path, delimiter=",") for path in tmp_path.glob("webcam*.txt")]
    assert batch_sizes == [2, 1] * 3 and len(results) == 3 and set(results[0][:, 1]) >= {1, 2, 3}
    np.testing.assert_allclose(results[1:], [results[0]] * 2, atol=0.05)


def test_stalled_webcam_does_not_block_another(utm, tmp_path, monkeypatch):
    class Capture:
        def __init__(self, index):
            self.frames = generate_frames(index) if index not in opened else iter(())
            opened.add(index)

        def read(self):
            return True, next(self.frames, None)

        def isOpened(self):
            return True

        def release(self):
            pass

    def generate_frames(index):
        for number, (frame, _) in enumerate(make_linear_sequence(4), 1):
            # Camera 0 sends nothing until all of camera 1's frames are written.
            for _ in range(300 * ((index, number) == (0, 1))):
                if any("\n4," in path.read_text() for path in tmp_path.glob("webcam1*")):
                    overtaken.set()
                    break
                time.sleep(0.1)
            yield frame

    opened, overtaken = set(), threading.Event()
    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    monkeypatch.setattr(live, "RECONNECT_SECONDS", 0.1)
    monkeypatch.setattr(live, "BACKLOG", 100)
    share_predictors(monkeypatch)
    utm("track", 0, 1, "-o", tmp_path, "--detector", "builtin", "--detect-every", 1)
    results = [np.loadtxt(path, delimiter=",") for path in sorted(tmp_path.glob("webcam*.txt"))]
    assert overtaken.is_set() and [set(rows[:, 1]) for rows in results] == [{1, 2, 3}] * 2
