"""Time, limits, damage, and failures of the storage."""

import socket
import subprocess
import sys
import threading
import tracemalloc
from functools import partial
from io import BytesIO
from types import SimpleNamespace

import av
import numpy as np
import pytest

from lipray.config.crop import CropConfig, Limits
from lipray.errors import Reason, VideoError
from lipray.storage import locate, publish
from lipray.vision import Cropper, container, playhead
from support.videos import drawn, numbered, numbers_in, write_video

B_FRAMES = {"g": "25", "bf": "2", "x264-params": "b-adapt=0:scenecut=0:qp=10"}
CONTAINERS = {
    "v.mp4": {"options": B_FRAMES},
    "v.mkv": {"options": B_FRAMES},
    "v.ts": {"options": B_FRAMES},
    "v.avi": {"options": B_FRAMES},
    "v.flv": {"options": B_FRAMES},
    "v.h264": {"options": B_FRAMES},
    "xvid.avi": {"codec": "mpeg4", "options": {"bf": "2"}},
    "v.mpg": {"codec": "mpeg2video", "options": {"bf": "2"}},
    "live.webm": {"codec": "libvpx", "muxing": {"live": "1"}, "options": {"g": "25", "deadline": "realtime"}},
}


@pytest.fixture(params=[False, True], ids=["in step", "ahead"])
def cropper(cropper, request):
    """Decoding ahead must change nothing, and leave no thread behind."""
    before = set(threading.enumerate())
    yield SimpleNamespace(crop=partial(cropper.crop, ahead=request.param))
    assert not [each for each in set(threading.enumerate()) - before if each.name.startswith("decoder")]


@pytest.fixture
def decoded(monkeypatch):
    """The timestamps of the frames decoded so far."""
    stamps, decode = [], playhead.decode
    monkeypatch.setattr(playhead, "decode", lambda *args: (stamps.append(f.pts) or f for f in decode(*args)))
    return stamps


def refusal(cropper, source, **options):
    with pytest.raises(VideoError) as caught:
        cropper.crop(source, **options)
    return caught.value


@pytest.mark.parametrize("name", CONTAINERS)
def test_start_and_end_take_exact_frames_without_decoding_from_the_start(cropper, tmp_path, decoded, name):
    # MPEG stamps only one frame in each 2 kB, so its frames must be of a lifelike size.
    grain = np.random.default_rng(0).integers(-7, 8, (600, 64, 64, 1)) * (name == "v.mpg")
    path = write_video(tmp_path / name, (numbered(600, 64) + grain).astype(np.uint8), **CONTAINERS[name])
    assert numbers_in(cropper.crop(path, cropped=True).pixels) == [n % 60 for n in range(600)]
    for first in (1, 24, 25, 333, 590):
        decoded.clear()
        crop = cropper.crop(path, start=first / 25, end=(first + 10) / 25, cropped=True)
        assert numbers_in(crop.pixels) == [n % 60 for n in range(first, first + 10)]
        assert len(decoded) < 120 or name == "v.h264"  # a bare stream has nothing to seek by


@pytest.mark.parametrize("lengths", [(100, 500), (500, 100)])
def test_start_counts_through_recordings_that_were_joined_end_to_end(cropper, tmp_path, lengths):
    parts = np.split(numbered(600, 64), lengths[:1])
    joined = BytesIO(
        b"".join(write_video(tmp_path / "v.ts", p, options=B_FRAMES).read_bytes() for p in parts)
    )
    for first in (80, 333, 550):
        crop = cropper.crop(joined, start=first / 25, end=(first + 10) / 25, cropped=True)
        assert numbers_in(crop.pixels) == [n % 60 for n in range(first, first + 10)]


@pytest.mark.parametrize(
    ("rate", "ticks", "shown"),
    [
        (50, range(8), [0, 2, 4, 6]),
        (10, range(4), [0, 0, 0, 1, 1, 2, 2, 2, 3, 3]),
        (25, [0, 1, 5], [0, 1, 1, 1, 1, 2]),
    ],
)
def test_frames_are_chosen_by_their_timestamps(cropper, tmp_path, rate, ticks, shown):
    path = write_video(tmp_path / "v.mkv", numbered(len(ticks)), rate=rate, ticks=ticks)
    assert numbers_in(cropper.crop(path, cropped=True).pixels) == shown


@pytest.mark.parametrize(("start", "end"), [(9, None), (1, 0.5), (-1, 1)])
def test_a_span_without_frames_is_refused(cropper, tmp_path, start, end):
    path = write_video(tmp_path / "v.mp4", numbered(50))
    assert refusal(cropper, path, start=start, end=end).reason == Reason.EMPTY


@pytest.mark.parametrize("name", ["v.mp4", "v.ts", "v.h264", "live.webm"])
def test_a_long_video_is_refused_before_any_decoding(cropper, tmp_path, decoded, name):
    path = write_video(tmp_path / name, numbered(100), **CONTAINERS[name])
    error = refusal(cropper, path, max_seconds=3, cropped=True)
    assert (error.reason, decoded) == (Reason.TOO_LONG, [])
    assert "limit of 3 s; cut it into parts, or raise limits.max_clip_seconds" in str(error)
    assert len(cropper.crop(path, max_seconds=4, cropped=True).pixels) == 100
    assert len(cropper.crop(path, max_seconds=3, start=1, cropped=True).pixels) == 75


def test_a_header_that_understates_the_length_does_not_delay_the_refusal(tmp_path, decoded):
    joined = BytesIO(write_video(tmp_path / "v.ts", numbered(50)).read_bytes() * 30)  # it states 2 s
    error = refusal(Cropper(CropConfig(mode="mouth"), None, Limits(max_video_seconds=50)), joined)
    assert "limits.max_video_seconds" in str(error)
    assert len(decoded) < 100


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.avi"])
def test_an_indexed_video_is_not_read_through_to_be_refused(cropper, tmp_path, monkeypatch, name):
    path = write_video(tmp_path / name, numbered(300), options=B_FRAMES)
    read, packets = [], container.Container.packets
    monkeypatch.setattr(container.Container, "packets", lambda c: (read.append(p) or p for p in packets(c)))
    assert refusal(cropper, path, max_seconds=10).reason == Reason.TOO_LONG
    assert len(read) < 60


def test_a_video_that_passes_the_limit_in_its_last_frame_is_not_decoded_either(cropper, tmp_path, decoded):
    path = write_video(tmp_path / "v.mp4", numbered(4), rate=1)
    assert (refusal(cropper, path, max_seconds=3.5, cropped=True).reason, decoded) == (Reason.TOO_LONG, [])
    assert len(cropper.crop(path, max_seconds=4, cropped=True).pixels) == 100


def test_two_frames_days_apart_are_refused(cropper, tmp_path):
    path = write_video(tmp_path / "v.mkv", numbered(2), ticks=[0, 10**7])
    assert refusal(cropper, path, cropped=True).reason == Reason.TOO_LONG


def test_large_frames_are_refused_at_the_start_or_midway(cropper, tmp_path):
    wide = write_video(tmp_path / "wide.ts", np.zeros((2, 16, 8200, 3), np.uint8))
    growing = BytesIO(write_video(tmp_path / "small.ts", numbered(200)).read_bytes() + wide.read_bytes())
    for source in (wide, growing):
        error = refusal(cropper, source, cropped=True)
        assert error.reason == Reason.TOO_LARGE
        assert "8200 × 16" in str(error)
    assert len(Cropper(CropConfig(mode="mouth"), None, Limits(max_frame_side=9000)).crop(wide).pixels) == 2


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.avi"])
def test_half_a_download_is_refused(cropper, tmp_path, name):
    muxing = {"movflags": "faststart"} if name == "v.mp4" else {}
    whole = write_video(tmp_path / name, drawn(), muxing=muxing).read_bytes()
    error = refusal(cropper, BytesIO(whole[: len(whole) // 2]))
    assert error.reason == Reason.UNREADABLE
    assert "truncated at" in str(error)


@pytest.mark.parametrize("name", ["v.mp4", "v.mkv", "v.ts", "v.avi"])
def test_random_damage_gives_a_crop_or_a_refusal(cropper, tmp_path, name):
    whole = np.fromfile(write_video(tmp_path / name, drawn()[:8]), np.uint8)
    rng, outcomes = np.random.default_rng(0), set()
    for bytes_hit in (1, 10, 100, 1000, 10_000) * 5:
        damaged = whole.copy()
        damaged[rng.integers(len(whole), size=bytes_hit)] = rng.integers(256, size=bytes_hit)
        try:
            outcomes.add(cropper.crop(BytesIO(damaged), max_seconds=2).pixels.shape[1:])
        except VideoError as error:
            outcomes.add(error.reason)
    assert {(96, 96), Reason.UNREADABLE} <= outcomes


def test_damage_is_concealed_alike_when_decoding_ahead(tmp_path):
    content = bytearray(write_video(tmp_path / "v.mp4", drawn(), options=B_FRAMES).read_bytes())
    content[len(content) // 2 : len(content) // 2 + 400] = bytes(400)
    crop = partial(Cropper(CropConfig(mode="mouth")).crop, BytesIO(content))
    assert np.array_equal(crop(ahead=True).pixels, crop().pixels)
    assert not np.array_equal(
        crop().pixels, Cropper(CropConfig(mode="mouth")).crop(tmp_path / "v.mp4").pixels
    )


def test_a_thread_that_outlives_the_main_one_can_still_decode_ahead(tmp_path):
    script = """
import sys, threading, lipray
crop = lipray.mouth_crop
def late():
    threading.main_thread().join()
    print(len(crop(sys.argv[1], cropped=True)))
threading.Thread(target=late).start()
"""
    path = write_video(tmp_path / "v.mp4", numbered(50))
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "50\n"


def test_cover_art_is_not_video(cropper, tmp_path):
    with av.open(tmp_path / "song.mp3", "w") as song:
        sound, cover = song.add_stream("mp3", rate=44100), song.add_stream("mjpeg", pix_fmt="yuvj420p")
        song.mux(cover.encode(av.VideoFrame(640, 480, "yuvj420p")))
        silence = av.AudioFrame.from_ndarray(np.zeros((2, 44100), np.float32), "fltp")
        silence.sample_rate = 44100
        song.mux(sound.encode(silence) + sound.encode())
    assert refusal(cropper, tmp_path / "song.mp3").reason == Reason.NO_VIDEO


def test_a_playlist_opens_neither_file_nor_url(cropper, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video("other.ts", drawn())
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        hls = "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{}\n#EXT-X-ENDLIST\n"
        url = f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"
        for text in ("ffconcat version 1.0\nfile other.ts\n", hls.format("other.ts"), hls.format(url)):
            (tmp_path / "list.m3u8").write_text(text)
            assert "a playlist" in str(refusal(cropper, "list.m3u8"))
        assert refusal(cropper, url).reason == Reason.MISSING
        with pytest.raises(BlockingIOError):
            server.accept()


class FailingFile(BytesIO):
    def __init__(self, content, good_reads):
        super().__init__(content)
        self.good_reads = good_reads

    def read(self, size):
        self.good_reads -= 1
        if self.good_reads == -1:  # once only: a later success must not hide it
            raise ConnectionResetError("storage is down")
        return super().read(size)


@pytest.mark.parametrize("name", ["v.mp4", "v.ts", "v.npz"])
def test_a_failure_of_any_read_comes_out_as_itself(cropper, tmp_path, name):
    noise = np.random.default_rng(0).integers(256, size=(20, 96, 96, 3), dtype=np.uint8)
    path = tmp_path / name
    np.savez_compressed(path, data=noise[..., 0]) if name == "v.npz" else write_video(path, noise)
    healthy = FailingFile(path.read_bytes(), 1000)
    assert len(cropper.crop(healthy, cropped=True).pixels) == 20
    for good_reads in range(1000 - healthy.good_reads):
        with pytest.raises(ConnectionResetError, match="storage is down"):
            cropper.crop(FailingFile(path.read_bytes(), good_reads), cropped=True)


def test_storage_gives_the_crop_or_says_missing(cropper, storage):
    content = write_video(BytesIO(), drawn(), format="mp4")
    publish(locate(f"{storage}/a b.mp4"), content.getvalue())
    assert np.array_equal(cropper.crop(f"{storage}/a b.mp4").pixels, cropper.crop(content).pixels)
    error = refusal(cropper, f"{storage}/absent.mp4")
    assert error.reason == Reason.MISSING
    assert f"{storage}/absent.mp4" in str(error)


@pytest.mark.parametrize("request_kind", ["head_object", "get_object"])
def test_an_s3_outage_is_not_a_bad_video(cropper, s3, monkeypatch, request_kind):
    path = locate(f"{s3}/v.mp4")
    publish(path, write_video(BytesIO(), drawn(), format="mp4").getvalue())
    call = type(path.fs)._call_s3

    async def failing(self, method, *args, **kwargs):
        if method == request_kind:
            raise OSError("service unavailable")
        return await call(self, method, *args, **kwargs)

    monkeypatch.setattr(type(path.fs), "_call_s3", failing)
    with pytest.raises(OSError, match="service unavailable"):
        cropper.crop(str(path))


def test_memory_besides_the_crop_does_not_grow_with_length(cropper):
    def overhead(repeats):
        file = write_video(BytesIO(), [*drawn(), *drawn()[::-1]] * repeats, format="mp4")
        tracemalloc.start()
        crop = cropper.crop(file).pixels
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - crop.nbytes

    overhead(1)  # the face models are loaded once
    assert overhead(10) < overhead(2) + 2e6  # a second copy of the crops would be 6 MB more


def scenes(count):
    """40 frames of a face, and 35 of nobody."""
    return [*drawn(), *np.zeros_like(drawn()[:35])] * count


@pytest.mark.parametrize("name", ["v.mp4", "v.h264"])
def test_many_scenes_take_few_openings_and_little_decoding(cropper, tmp_path, decoded, monkeypatch, name):
    path = write_video(tmp_path / name, scenes(8), options={"preset": "ultrafast", "g": "25"})
    openings, open_ = [], av.open
    monkeypatch.setattr(av, "open", lambda *args, **options: openings.append(1) or open_(*args, **options))
    crop = cropper.crop(path, split=True)
    assert crop.stretches == tuple(range(first, first + 40) for first in range(0, 600, 75))
    assert not any(crop.pixels[gap.start : gap.stop].any() for gap in crop.gaps)
    assert len(openings) <= 4
    assert len(decoded) < 3 * 600


def test_joining_scenes_does_not_copy_their_crops(tmp_path):
    path = write_video(tmp_path / "v.mp4", scenes(6))
    cropper = Cropper(CropConfig(size=256))
    tracemalloc.start()
    crop = cropper.crop(path, split=True).pixels
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * crop.nbytes


def test_joined_recordings_that_run_faster_than_their_header_says_are_not_too_long(tmp_path):
    path = write_video(tmp_path / "v.ts", numbered(150, 64))
    with av.open(path) as slow, av.open(fast := BytesIO(), "w", format="mpegts") as copy:
        stream = copy.add_stream_from_template(slow.streams.video[0])
        for number, packet in enumerate(packet for packet in slow.demux(video=0) if packet.size):
            packet.pts = packet.dts = 3000 * number  # 30 a second
            packet.stream = stream
            copy.mux(packet)
    cropper = Cropper(CropConfig(), limits=Limits(max_video_seconds=11))
    assert len(cropper.crop(BytesIO(fast.getvalue() * 2), cropped=True).pixels) == 250
