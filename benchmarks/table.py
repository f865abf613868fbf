"""Every feature through every interface, from start to exit, beside its peer and the machine's floor.

    python benchmarks/table.py MODEL GRID [--peers FOLDER] [--clips 1 50 500] [--only WORD ...]

MODEL is what jobs/grid-cpu.yaml trains, and GRID the manifest that it was trained from. docs/benchmarks.md
says what FOLDER holds, and how to read the table.
"""

import argparse
import json
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from decode_peers import PEERS
from model import describe_cpu
from processes import ROOT, lipray, measure, ray_head, run
from torch.utils.flop_counter import FlopCounterMode
from workload import BATCH, EPOCHS, TRIALS, WORD_FRAMES, Workload, recordings

from lipray import Recognizer, mouth_crop
from lipray.config.cluster import ServeResources
from lipray.config.loading import load_recipe
from lipray.evaluation.outcomes import MOST_DROPPED
from lipray.models.network import Network
from lipray.models.scoring import Scorer
from serving import served

CLIP_FRAMES = 75
PASSES_TO_TRAIN = 3  # one forward, and two products backward
MOST_FOR_PEERS = 50  # clips; the authors' network needs a second or two for each
CLIENTS, BEAM_WIDTH = 8, 64
CLI, JOB = "Command line", "Ray job"


def program(name, *arguments, python=sys.executable):
    return run(python, Path(__file__).with_name("programs.py"), name, json.dumps(arguments, default=str))


def gflop_of(scorer, frames=CLIP_FRAMES):
    """For one clip, as lipray computes it."""
    with FlopCounterMode(display=False) as counter:
        scorer([np.zeros((frames, 96, 96), np.uint8)])
    return counter.get_total_flops() / 1e9


def untrained(recipe):
    settings = load_recipe(recipe)
    return Scorer(Network(settings.model, settings.task, 28), torch.device("cpu"))


@cache
def floor(videos=(), gflop=0):
    """Its `result` is the seconds without start-up."""
    return measure(lambda: float(program("floor", videos, gflop)))


class Table:
    """A cell has a figure for each load."""

    def __init__(self, model, peers, only):
        self.model, self.peers, self.only = model, peers, only
        self.reader = Recognizer.load(model)
        self.rows = defaultdict(list)

    def wants(self, *row):
        return not self.only or any(word.lower() in " ".join(row).lower() for word in self.only)

    def add(self, feature, interface, work, floor, peer=None):
        """`floor` and `peer` give their seconds."""
        if self.wants(feature, interface):
            ours, theirs = measure(work), peer() if peer and self.peers else None
            ratio = theirs and theirs / ours.seconds
            self.rows[feature, interface].append(
                figures := (ours.seconds, floor(), theirs, ratio, ours.megabytes)
            )
            print(feature, interface, *map(_shown, figures), sep="  ", file=sys.stderr, flush=True)

    def __str__(self):
        lines = ["| Feature | Interface | lipray, s | Floor, s | Peer, s | Ratio | MB |", "|---" * 7 + "|"]
        features = list(dict.fromkeys(feature for feature, _ in self.rows))
        for names, loads in sorted(self.rows.items(), key=lambda row: features.index(row[0][0])):
            cells = [" / ".join(map(_shown, each)) if any(each) else "" for each in zip(*loads, strict=True)]
            lines.append(f"| {' | '.join([*names, *cells])} |")
        return "\n".join(lines)

    def cropping(self, load):
        def decoding():
            return floor(tuple(load.videos)).seconds

        def theirs(videos):
            return (lambda: self.auto_avsr(tuple(videos))) if len(load) <= MOST_FOR_PEERS else None

        self.add("Crop clips", "Python", lambda: program("crop", load.videos), decoding, theirs(load.videos))
        command = ("crop", load.joined, load.folder / "crop.npy")
        self.add("Crop one video", CLI, lambda: lipray(*command), decoding, theirs([load.joined]))

    def stages(self, load, interface, command):
        def verb(name, recipe, *options):
            storage = f"storage={load.folder / interface.replace(' ', '-')}"
            return lambda: command(name, load.folder / recipe, "--set", storage, *options)

        def passes(count):
            return lambda: (
                floor(gflop=count * len(load) * gflop_of(untrained(load.folder / "plain.yaml"))).seconds
            )

        theirs = (
            (lambda: self.auto_avsr(tuple(load.videos), True, load.folder))
            if len(load) <= MOST_FOR_PEERS
            else None
        )
        steps = [
            ("Extract", verb("extract", "plain.yaml"), lambda: floor(tuple(load.videos)).seconds, theirs),
            ("Train", verb("train", "plain.yaml"), passes(PASSES_TO_TRAIN * EPOCHS), None),
            ("Evaluate", verb("evaluate", "plain.yaml", "--split", "train"), passes(1 + MOST_DROPPED), None),
            ("Train again, unchanged", verb("train", "plain.yaml"), lambda: floor().seconds, None),
            ("Search", verb("tune", "search.yaml"), passes(PASSES_TO_TRAIN * (TRIALS + EPOCHS)), None),
        ]
        while steps and not self.wants(steps[-1][0], interface):
            steps.pop()
        for feature, work, least, peer in steps:
            if not self.wants(feature, interface):  # but a later step needs it
                work()
            self.add(feature, interface, work, least, peer)
        rows = load.folder / f"{interface.replace(' ', '-')}.parquet"
        transcribe = ("transcribe", self.model, load.folder / "videos", "--out", rows)
        self.add(
            "Transcribe", interface, lambda: command(*transcribe), lambda: self.least_reading(load).seconds
        )

    def reading(self, load):
        def least():
            return self.least_reading(load).seconds

        self.add("Read clips", "Python", lambda: program("predict", self.model, load.videos), least)
        self.add("Read clips", CLI, lambda: lipray("predict", self.model, *load.videos), least)
        self.add("Read one video", "Python", lambda: program("predict", self.model, [load.joined]), least)
        self.add("Read one video", CLI, lambda: lipray("predict", self.model, load.joined), least)

    def requests(self, load, server):
        def send(videos):
            with ThreadPoolExecutor(CLIENTS) as clients:
                list(clients.map(lambda video: server.read(Path(video).read_bytes()), videos))

        def least():
            return self.least_reading(load).result

        self.add("Read clips", "HTTP", lambda: send(load.videos), least)
        if len(load) * CLIP_FRAMES / 25 <= ServeResources().max_upload_seconds:
            self.add("Read one video", "HTTP", lambda: send([load.joined]), least)

    def decoding(self, load):
        if not self.wants("Decode", "Python"):
            return
        scores = self.reader.log_probs([mouth_crop(video) for video in load.videos[:MOST_FOR_PEERS]])
        np.savez(file := load.folder / "scores.npz", *islice(cycle(scores), len(load)))
        job = file, self.reader.labels, BEAM_WIDTH

        def theirs():
            python = self.peers / "ctc/bin/python"
            return min(
                measure(lambda p=peer: program("decode", p, *job, python=python)).seconds for peer in PEERS
            )

        self.add("Decode", "Python", lambda: program("decode", None, *job), lambda: floor().seconds, theirs)

    def released(self, load):
        """The one architecture that has a peer."""
        if len(load) > MOST_FOR_PEERS or not self.wants("Train and read with the released DC-TCN", CLI):
            return
        recipe, clone = load.folder / "released.yaml", self.peers and self.peers / "dctcn"
        scorer, words = untrained(recipe), len(load) + 1
        lipray("extract", recipe)
        self.add(
            "Train the released DC-TCN",
            CLI,
            lambda: lipray("train", recipe),
            lambda: floor(gflop=PASSES_TO_TRAIN * words * gflop_of(scorer, WORD_FRAMES)).seconds,
            lambda: measure(program, "peer_network", clone, words, WORD_FRAMES, BATCH).seconds,
        )
        self.add(
            "Read with the released DC-TCN",
            CLI,
            lambda: lipray("predict", load.folder / "runs/models/released", *load.videos),
            lambda: floor(tuple(load.videos), len(load) * gflop_of(scorer)).seconds,
            lambda: (
                self.auto_avsr(tuple(load.videos), True)
                + measure(program, "peer_network", clone, len(load), CLIP_FRAMES).seconds
            ),
        )

    def once(self, load):
        def first_answer():
            with served(self.model) as server:
                server.read(Path(load.videos[0]).read_bytes())

        self.add("Start, answer once, stop", "HTTP", first_answer, lambda: self.least_reading(load).seconds)
        commands = {
            "Export": ("models", "export", self.model, "--out", load.folder / "model.onnx"),
            "List models": ("models", "list", self.model),
            "Render a cluster": ("cluster", "render", ROOT / "cluster/cluster.yaml", "--out", load.folder),
            "Help": ("--help",),
        }
        for feature, command in commands.items():
            least = floor(gflop=1 if feature == "Export" else 0)
            self.add(feature, CLI, lambda c=command: lipray(*c), lambda least=least: least.seconds)

    def least_reading(self, load):
        return floor(tuple(load.videos), len(load) * gflop_of(self.reader.scorer))

    @cache  # noqa: B019 (there is one table)
    def auto_avsr(self, videos, parallel=False, out=None):
        clone, python = self.peers / "auto_avsr", self.peers / "auto_avsr-venv/bin/python"
        return measure(lambda: program("peer_crop", clone, videos, parallel, out, python=python)).seconds


def _shown(figure):
    return "–" if not figure else f"{figure:.2f}" if figure < 1 else f"{figure:.{figure < 100:d}f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=lambda path: Path(path).absolute())
    parser.add_argument("grid", type=Path)
    parser.add_argument("--peers", type=lambda path: Path(path).absolute())
    parser.add_argument("--clips", type=int, nargs="+", default=[1, 50, 500])
    parser.add_argument("--only", nargs="+", help="the rows whose feature or interface has one of these")
    options = parser.parse_args()
    table = Table(options.model, options.peers, options.only)
    with TemporaryDirectory() as folder:
        videos = recordings(options.grid, Path(folder))
        loads = [Workload.make(Path(folder, f"{clips}-clips"), videos, clips) for clips in options.clips]
        table.reader.predict(loads[0].videos[0])  # compiles the search, as happens once after installing
        for load in loads:
            table.cropping(load)
            table.stages(load, CLI, lipray)
            table.reading(load)
            table.decoding(load)
            table.released(load)
        table.once(loads[0])
        if table.wants("Read clips, Read one video", "HTTP"):
            with served(options.model) as server:
                for load in loads:
                    table.requests(load, server)
        if table.wants("Help, Extract, Train, Evaluate, Search, Transcribe", JOB):
            with ray_head() as job:
                table.add("Help", JOB, lambda: job("--help"), lambda: floor().seconds)
                for load in loads:
                    table.stages(load, JOB, job)
    print(f"{describe_cpu()}. Clips: {' / '.join(map(str, options.clips))}\n\n{table}")


if __name__ == "__main__":
    main()
