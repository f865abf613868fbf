"""Video → mouth crop: lipray beside Auto-AVSR's MediaPipe pipeline, in frames per CPU-second.

    python benchmarks/crop.py speed DATA --peer AUTO_AVSR_CHECKOUT --peer-python ITS_PYTHON
    python benchmarks/crop.py memory DATA --minutes 1 10 60

DATA holds grid/ and videos-as-saved/. The peer's environment needs mediapipe==0.10.21, av and scikit-image.
Each contender runs in a process of its own, warmed up, and the CPU time of all its threads counts.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import av
import numpy as np


def decoded(path):
    with av.open(path) as video:
        video.streams.video[0].thread_count = 1
        yield from video.decode(video=0)


def contender(name, peer):
    """A function from a video's path to a sequence with an item per frame."""
    if name == "decoding":
        return lambda path: [frame.pts for frame in decoded(path)]
    if name == "lipray":
        from lipray import mouth_crop

        return mouth_crop
    sys.path.insert(0, str(Path(peer, "preparation/detectors/mediapipe")))
    from detector import LandmarksDetector
    from video_process import VideoProcess

    detect, process = LandmarksDetector(), VideoProcess(convert_gray=True)

    def crop(path):
        # Its own loader is torchvision's read_video, which does just this with PyAV.
        video = np.stack([frame.to_ndarray(format="rgb24") for frame in decoded(path)])
        return process(video, detect(video))

    return crop


def work(args):
    """Answer each line of paths with their frames per CPU-second, or null if one is refused."""
    crop = contender(args.name, args.peer)
    for line in sys.stdin:
        started = time.process_time()
        try:
            frames = sum(len(crop(path)) for path in json.loads(line))
        except (AssertionError, OverflowError):  # how the peer says that it found no face
            print("null", flush=True)
        else:
            print(frames / (time.process_time() - started), flush=True)


def speed(args):
    saved = args.data / "videos-as-saved"
    workers = {
        name: subprocess.Popen(
            [args.peer_python if name == "auto-avsr" else sys.executable, __file__, "work", name, args.peer],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        for name in ("auto-avsr", "lipray", "decoding")
    }

    def rate(name, paths):
        print(json.dumps([str(path) for path in paths]), file=workers[name].stdin, flush=True)
        return json.loads(workers[name].stdout.readline())

    for name in workers:
        rate(name, [saved / "clean.mp4"])
    with TemporaryDirectory() as folder:
        cases = {
            "GRID, 360 × 288": sorted((args.data / "grid").glob("s1/*.mp4"))[:: 900 // args.clips],
            "Moving head, 480 × 400": [saved / "moving_head.mp4"] * 2,
            "1080p, large face": [enlarged(saved / "clean.mp4", Path(folder, "1080p.mp4"))],
            "1080p, small face": [saved / "small_face_1080p.mp4"],
        }
        print("| Video | Auto-AVSR | lipray | Ratio | Decoding alone |\n|---|---|---|---|---|")
        for case, paths in cases.items():
            rounds = [[rate(name, paths) for name in workers] for _ in range(args.rounds)]
            peer, ours, floor = (
                None if None in rates else median(rates) for rates in zip(*rounds, strict=True)
            )
            against = f"{peer:.0f} | {ours:.0f} | {ours / peer:.1f}×" if peer else f"no face | {ours:.0f} | –"
            print(f"| {case} | {against} | {floor:.0f} |", flush=True)
    for worker in workers.values():
        worker.communicate()
    print_quality(saved)


def print_quality(saved):
    from lipray import mouth_crop

    clean, scores = mouth_crop(saved / "clean.mp4"), {}
    for path in saved.iterdir():
        if not path.name.startswith(("refuse_", "clean.")):
            crop = mouth_crop(path)
            same = slice(8, min(len(crop), len(clean)))
            correlation = np.corrcoef(crop[same].ravel(), clean[same].ravel())[0, 1]
            scores[path.name] = correlation if abs(len(crop) - len(clean)) <= 2 else 0
    worst, good = min(scores, key=scores.get), sum(score >= 0.95 for score in scores.values())
    print(f"{good} of {len(scores)} videos as saved pass; the worst, {worst}, has {scores[worst]:.3f}.")


def enlarged(source, path, margin=0, preset="veryfast"):
    """The video 1080 pixels high, less two margins, in the middle of a 1920 × 1080 frame."""
    height = 1080 - 2 * margin
    width = height * 5 // 4
    with av.open(path, "w") as video:
        stream = video.add_stream("libx264", rate=25, width=1920, height=1080, options={"preset": preset})
        for frame in decoded(source):
            canvas = np.full((1080, 1920, 3), 90, np.uint8)
            left = (1920 - width) // 2
            canvas[margin:, left:][:height, :width] = frame.to_ndarray(
                format="rgb24", width=width, height=height
            )
            video.mux(stream.encode(av.VideoFrame.from_ndarray(canvas)))
        video.mux(stream.encode())
    return path


def looped(source, path, seconds):
    """The same packets again and again, which takes no encoding."""
    with av.open(source) as clip, av.open(path, "w") as video:
        stream = video.add_stream_from_template(clip.streams.video[0])
        packets = [(bytes(p), p.pts, p.dts, p.is_keyframe) for p in clip.demux(video=0) if p.size]
        tick, length = clip.streams.video[0].time_base, Fraction(len(packets), 25)
        for turn in range(round(seconds / length)):
            for data, pts, dts, is_keyframe in packets:
                packet, shift = av.Packet(data), int(turn * length / tick)
                packet.pts, packet.dts, packet.time_base = pts + shift, dts + shift, tick
                packet.is_keyframe, packet.stream = is_keyframe, stream
                video.mux(packet)
    return path


def memory(args):
    with TemporaryDirectory() as folder:
        # A stream that is cheap to decode, so that an hour takes minutes.
        clip = enlarged(args.data / "videos-as-saved/clean.mp4", Path(folder, "clip.mp4"), 396, "ultrafast")
        print(
            "| Minutes of 1080p | Crops, MB | Peak besides, MB | CPU seconds |\n|---|---|---|---|", flush=True
        )
        for minutes in args.minutes:
            video = looped(clip, Path(folder, "long.mp4"), 60 * minutes)
            subprocess.run([sys.executable, __file__, "peak", video], check=True)


def peak(args):
    from lipray import mouth_crop

    crop = mouth_crop(args.video)
    # getrusage would include the peak of the parent, which encoded the video.
    besides = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 - crop.nbytes
    figures = len(crop) / 25 / 60, crop.nbytes / 1e6, besides / 1e6, time.process_time()
    print("| {:g} | {:.0f} | {:.0f} | {:.0f} |".format(*figures))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    verbs = {}
    subparsers = parser.add_subparsers(required=True)
    for verb in (speed, memory, work, peak):
        verbs[verb] = subparsers.add_parser(verb.__name__)
        verbs[verb].set_defaults(run=verb)
    verbs[speed].add_argument("data", type=Path)
    verbs[speed].add_argument("--peer", required=True)
    verbs[speed].add_argument("--peer-python", required=True)
    verbs[speed].add_argument("--clips", type=int, default=30)
    verbs[speed].add_argument("--rounds", type=int, default=3)
    verbs[memory].add_argument("data", type=Path)
    verbs[memory].add_argument("--minutes", type=float, nargs="+", default=[1, 10, 60])
    verbs[work].add_argument("name")
    verbs[work].add_argument("peer")
    verbs[peak].add_argument("video")
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
