"""The inputs of table.py: GRID's test clips, saved again at a size that nothing was tuned on."""

import csv
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from itertools import cycle, islice
from pathlib import Path
from threading import Thread
from zipfile import ZipFile

import av
import yaml
from crop import decoded
from processes import ROOT

WIDTH, HEIGHT, RATE = 600, 480, 25  # at a higher rate, the peer would crop frames that lipray skips
DISTINCT = 50
WORD_FRAMES = 29
BATCH = 8
EPOCHS, TRIALS = 2, 4


def recordings(manifest, folder):
    """(video, text) pairs: `DISTINCT` to train on, and two more to hold out."""
    with manifest.open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "test"][: DISTINCT + 2]
    return [
        (_save_again(manifest.parent / row["path"], folder / f"{number}.mp4"), row["text"])
        for number, row in enumerate(rows)
    ]


def _save_again(source, path):
    with av.open(path, "w") as video:
        stream = video.add_stream("libx264", RATE, {"preset": "veryfast"}, width=WIDTH, height=HEIGHT)
        for frame in decoded(source):
            planes = frame.reformat(WIDTH, HEIGHT).to_ndarray()
            video.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        video.mux(stream.encode())
    return path


def _join(videos, path):
    with av.open(path, "w") as joined, av.open(videos[0]) as first:
        stream, seconds = joined.add_stream_from_template(first.streams.video[0]), Fraction()
        for video in videos:
            with av.open(video) as clip:
                for packet in [packet for packet in clip.demux(video=0) if packet.size]:
                    shift = int(seconds / packet.time_base)
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    joined.mux(packet)
                seconds += Fraction(clip.streams.video[0].frames, RATE)
    return path


class _Files(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@dataclass
class Workload:
    """So many clips: as files, joined into one video, and as the training set of three recipes."""

    folder: Path
    videos: list[str]
    joined: str

    @classmethod
    def make(cls, folder, recordings, clips):
        (folder / "videos").mkdir(parents=True)
        *distinct, val, test = recordings
        rows = [(*val, "val"), (*test, "test")]
        for number, (video, text) in enumerate(islice(cycle(distinct), clips)):
            (link := folder / "videos" / f"{number}.mp4").hardlink_to(video)
            rows.append((link, text, "train"))
        videos = [str(video) for video, _, _ in rows[2:]]
        words = [
            (video, "ab"[number % 2], split, 1, 1 + WORD_FRAMES / 25)
            for number, (video, _, split) in enumerate([*rows, (distinct[-1][0], "", "train")])
        ]
        for name, table in (("sentences", rows), ("words", words)):
            with (folder / f"{name}.csv").open("w", newline="") as file:
                csv.writer(file).writerows(
                    [["path", "text", "split", "start", "end"][: len(table[0])], *table]
                )
        plain = {"name": "plain", "data": {"source": "sentences.csv"}, "train": {"epochs": EPOCHS}}
        search = {"epochs": 1, "space": {"train.seed": {"grid": list(range(1, TRIALS + 1))}}}
        released = yaml.safe_load((ROOT / "jobs" / "lrw-released.yaml").read_text())
        released |= {"name": "released", "storage": "runs", "data": {"source": "words.csv"}}
        released["train"] |= {"epochs": 1, "batch_size": BATCH, "folds": 0}
        for name, recipe in (("plain", plain), ("search", plain | {"tune": search}), ("released", released)):
            (folder / f"{name}.yaml").write_text(yaml.safe_dump(recipe))
        return cls(folder, videos, str(_join(videos, folder / "joined.mp4")))

    @contextmanager
    def mirror(self):
        """The URL of a server on loopback that has the clips as GRID's first speaker."""
        with (
            ZipFile(self.folder / "s1.zip", "w") as videos,
            ZipFile(self.folder / "alignments.zip", "w") as words,
        ):
            for number, video in enumerate(self.videos):
                videos.write(video, f"s1/{number}.mpg")
                words.writestr(f"s1/{number}.align", "0 74500 sil\n")
        with HTTPServer(("127.0.0.1", 0), partial(_Files, directory=self.folder)) as server:
            Thread(target=server.serve_forever, daemon=True).start()
            yield f"http://127.0.0.1:{server.server_port}"
            server.shutdown()

    def __len__(self):
        return len(self.videos)
