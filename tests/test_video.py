"""Frame numbers, times and geometry of video files."""

import re
import struct
from contextlib import nullcontext
from fractions import Fraction

import av
import numpy as np
import pytest
from av.stream import Disposition

from scenes import write_video
from utmtrack import InputError, read_video
from utmtrack.io.sources import VideoFile
from utmtrack.io.video import VideoWriter
from video_helpers import decode_number, encode_video, make_numbered_images

B_FRAMES = {"bf": "3", "b_strategy": "0", "sc_threshold": "0"}
X265 = {"x265-params": "log-level=none:pools=none"}


def make_noise_images(count):
    return list(np.random.default_rng(0).integers(0, 255, (count, 48, 64, 3), np.uint8))


def make_marked_image():
    """Return an image that differs from each of its flips and rotations."""
    image = np.zeros((48, 64, 3), np.uint8)
    image[:16, :32] = 255
    return image


def read_frames(path):
    return list(VideoFile(path).read_frames())


def assert_frames(frames, numbers):
    assert [frame.number for frame in frames] == list(numbers)
    assert [decode_number(frame.image) for frame in frames] == list(numbers)
    assert [frame.time for frame in frames] == pytest.approx([(n - 1) / 10 for n in numbers])


@pytest.mark.parametrize("start", [0, 70])
@pytest.mark.parametrize(
    ("suffix", "codec", "options"),
    [
        *(
            (suffix, "libx264", B_FRAMES)
            for suffix in ("avi", "mp4", "mkv", "ts", "MTS", "flv", "nut", "asf", "h264")
        ),
        *((suffix, "mpeg4", {"bf": "2"}) for suffix in ("avi", "mp4", "ts")),
        *((suffix, "mpeg2video", {"bf": "2"}) for suffix in ("avi", "ts", "mpg", "m2v")),
        *((suffix, "libx265", X265) for suffix in ("mp4", "hevc")),
        ("avi", "mjpeg", {}),
        ("webm", "libvpx", {}),
    ],
)
def test_numbers_and_times_in_each_container(tmp_path, suffix, codec, options, start):
    start *= suffix != "avi"  # An AVI has no start time.
    path = encode_video(
        tmp_path / f"a.{suffix}", make_numbered_images(30), codec, start=start, **options
    )
    assert_frames(read_frames(path), range(1, 31))


def test_variable_frame_rate_keeps_timestamps_and_consecutive_numbers(tmp_path):
    times = [0, 0.04, 0.5, 0.52, 2.0]
    path = write_video(tmp_path / "a.mkv", make_noise_images(5), times)
    assert [seconds for _, seconds in read_video(path)] == pytest.approx(times)
    assert [frame.number for frame in read_frames(path)] == [1, 2, 3, 4, 5]


def test_concatenated_transport_streams_continue_in_time(tmp_path):
    images = make_numbered_images(20)
    parts = [encode_video(tmp_path / f"{i}.ts", images[i : i + 10], **B_FRAMES) for i in (0, 10)]
    (tmp_path / "a.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert_frames(read_frames(tmp_path / "a.ts"), range(1, 21))


def test_frames_before_the_edit_list_are_not_numbered(tmp_path):
    path = encode_video(tmp_path / "a.mp4", make_numbered_images(12), start=-4, **B_FRAMES)
    frames = [(f.number, decode_number(f.image), round(10 * f.time)) for f in read_frames(path)]
    assert frames == [(index + 1, index + 5, index) for index in range(8)]


@pytest.mark.parametrize("seed", range(6))
def test_damaged_frames_keep_their_numbers(tmp_path, caplog, monkeypatch, seed):
    def erase_packets(packets):
        for index in damaged:
            packets[index].update(bytes(packets[index].size))

    monkeypatch.setattr("utmtrack.io.video.THREADS", [1, 2, 16][seed % 3])
    damaged = {seed, *np.random.default_rng(seed).choice(39, 4).tolist()}
    path = tmp_path / ["a.avi", "a.mkv"][seed % 2]
    encode_video(path, make_numbered_images(40), "mjpeg", edit=erase_packets)
    assert_frames(read_frames(path), [index + 1 for index in range(40) if index not in damaged])
    assert {int(n) - 1 for n in re.findall(r" (\d+)[,:]", " ".join(caplog.messages))} == damaged


@pytest.mark.parametrize("thread_count", [1, 2, 16])
@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "mpeg4"), ("a.avi", "png")]
)
@pytest.mark.parametrize("index", [3, 20, 28, 29])
def test_only_the_damaged_frame_is_skipped(
    tmp_path, caplog, monkeypatch, thread_count, name, codec, index
):
    monkeypatch.setattr("utmtrack.io.video.THREADS", thread_count)
    pixels = "rgb24" if codec == "png" else "yuv420p"
    path = write_video(tmp_path / name, make_noise_images(30), codec=codec, pixels=pixels)
    with av.open(path) as video:
        packet = list(video.demux())[index]
        content, lost_index = bytes(packet), round(10 * packet.pts * packet.time_base)
    damaged = content.replace(b"IHDR", b"IDAT") if codec == "png" else b"\xff" * len(content)
    path.write_bytes(path.read_bytes().replace(content, damaged))
    frames = []
    with pytest.raises(InputError, match="cut off") if index == 29 else nullcontext():
        frames.extend(VideoFile(path).read_frames())
    expected = [(t, t + 1) for t in range(30) if t != lost_index]
    assert [(round(10 * frame.time), frame.number) for frame in frames] == expected
    assert lost_index == 29 or f"{name}: skipped frame {lost_index + 1}:" in caplog.text


def test_wrong_frame_count_in_the_header_is_ignored(tmp_path):
    path = write_video(tmp_path / "a.avi", make_noise_images(5), codec="mpeg4")
    content = bytearray(path.read_bytes())
    content[content.index(b"avih") + 24] = content[content.index(b"strh") + 40] = 90
    path.write_bytes(content)
    assert len(read_frames(path)) == 5


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_truncated_file_yields_its_frames_and_then_raises(tmp_path, name):
    path = write_video(tmp_path / name, make_noise_images(60), codec="mpeg4", movflags="faststart")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    frames = []
    with pytest.raises(InputError, match="cut off"):
        frames.extend(read_video(path))
    assert 5 < len(frames) < 60


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("flip", [None, "hflip", "vflip"])
def test_display_matrix_is_applied(tmp_path, degrees, flip):
    def set_matrix(stream):
        stream.set_display_rotation(degrees, **({flip: True} if flip else {}))

    path = encode_video(tmp_path / "a.mp4", [make_marked_image()] * 2, configure=set_matrix)
    expected = np.rot90(make_marked_image(), degrees // 90)
    expected = np.flip(expected, {None: (), "hflip": 1, "vflip": 0}[flip])
    for frame in read_frames(path):
        assert frame.image.shape == expected.shape
        assert np.abs(frame.image - expected.astype(int)).mean() < 3


@pytest.mark.parametrize(
    ("name", "degrees", "shape"),
    [("a.mkv", 0, (48, 96)), ("a.h264", 0, (48, 96)), ("a.mp4", 90, (96, 48))],
)
def test_pixels_are_made_square(tmp_path, name, degrees, shape):
    def set_geometry(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(3, 2)
        stream.set_display_rotation(degrees)

    path = encode_video(tmp_path / name, [make_marked_image()] * 3, configure=set_geometry)
    assert read_frames(path)[0].image.shape[:2] == shape


def test_container_crop_is_applied(tmp_path):
    path = encode_video(tmp_path / "a.mov", [make_marked_image()], "mjpeg")
    content = bytearray(path.read_bytes())
    entry = content.index(b"stsd", content.rindex(b"moov")) + 16
    entry_end = entry - 4 + int.from_bytes(content[entry - 4 : entry])
    starts = [
        content.rindex(name, 0, entry)
        for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd")
    ]
    for start in [*starts, entry]:
        content[start - 4 : start] = (int.from_bytes(content[start - 4 : start]) + 40).to_bytes(4)
    # A clean aperture of 32x16 pixels, centered 16 to the left of and above the image's center.
    content[entry_end:entry_end] = struct.pack(">I4s8i", 40, b"clap", 32, 1, 16, 1, -16, 1, -16, 1)
    path.write_bytes(content)
    (frame,) = read_frames(path)
    assert frame.image.shape == (16, 32, 3) and frame.image.min() > 240


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize("is_full_range", [False, True])
def test_color_matrix_range_and_depth_are_applied(tmp_path, pixel_format, is_full_range):
    red, green, blue = 200, 40, 90
    luma = 0.2126 * red + 0.7152 * green + 0.0722 * blue  # ITU-R BT.709
    yuv = np.array([luma, (blue - luma) / 1.8556, (red - luma) / 1.5748])
    yuv = (
        yuv + np.r_[0, 128, 128] if is_full_range else yuv * [219, 224, 224] / 255 + [16, 128, 128]
    )
    frame = av.VideoFrame(64, 48, pixel_format)
    dtype, scale = (np.uint16, 4) if "10" in pixel_format else (np.uint8, 1)
    for plane, value in zip(frame.planes, yuv, strict=True):
        plane.update(np.full(plane.buffer_size // dtype().nbytes, round(value * scale), dtype))
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 10)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = 64, 48, pixel_format
        context.colorspace = frame.colorspace = 1
        context.color_range = frame.color_range = 1 + is_full_range
        container.mux(stream.encode(frame) + stream.encode())
    color = read_frames(tmp_path / "a.mkv")[0].image[9, 9]
    assert color.tolist() == pytest.approx([blue, green, red], abs=3)


def test_sensor_values_in_16_bit_video_are_scaled(tmp_path):
    values = 7500 + make_marked_image()[..., 0].astype(np.uint16)
    with av.open(tmp_path / "a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 10)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = 64, 48, "gray16le"
        container.mux(
            stream.encode(av.VideoFrame.from_ndarray(values, "gray16le")) + stream.encode()
        )
    np.testing.assert_array_equal(read_frames(tmp_path / "a.mkv")[0].image, make_marked_image())


def test_cover_art_is_not_a_video(tmp_path):
    with av.open(tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("png", 10)
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = 64, 48, "rgb24"
        stream.disposition = Disposition.attached_pic
        container.mux(stream.encode(av.VideoFrame(64, 48, "rgb24")) + stream.encode())
    with pytest.raises(InputError, match="holds no video"):
        read_frames(tmp_path / "a.mp4")


def test_odd_sizes_are_written_as_browsers_require(tmp_path):
    writer = VideoWriter(tmp_path / "é a.mp4", 10, (47, 63))
    for index in range(3):
        writer.write(np.full((47, 63, 3), (200, 30, 90), np.uint8), index / 10)
    writer.close()
    with av.open(tmp_path / "é a.mp4") as video:
        codec = video.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.height, codec.width) == ("h264", "yuv420p", 48, 64)
    colors = [frame.image[9, 9].tolist() for frame in read_frames(tmp_path / "é a.mp4")]
    assert colors == [pytest.approx((200, 30, 90), abs=4)] * 3


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_recording_that_starts_between_keyframes_is_numbered_from_1(tmp_path, codec):
    def remove_start(packets):
        del packets[:4]

    images = make_numbered_images(30)
    path = encode_video(tmp_path / "a.ts", images, codec, edit=remove_start, g="10", **B_FRAMES)
    frames = read_frames(path)
    first = decode_number(frames[0].image)
    actual = [(f.number, decode_number(f.image), round(10 * f.time)) for f in frames]
    assert actual == [(index + 1, first + index, index) for index in range(31 - first)]


def test_damaged_b_frame_in_an_avi_shifts_no_later_frame(tmp_path):
    def erase_packet(packets):
        packets[11].update(bytes(packets[11].size))

    images = make_numbered_images(40)
    frames = read_frames(encode_video(tmp_path / "a.avi", images, edit=erase_packet, **B_FRAMES))
    assert len(frames) == 39
    assert_frames(frames[14:], range(16, 41))
