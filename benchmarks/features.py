"""The rows of table.py: what is timed for each, and its floor and peer."""

import json
import re
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from decode_peers import PEERS
from processes import ROOT, lipray, measure, run
from torch.utils.flop_counter import FlopCounterMode
from workload import BATCH, EPOCHS, TRIALS, WORD_FRAMES

from lipray import Recognizer, mouth_crop
from lipray.config.cluster import ServeResources
from lipray.config.loading import load_recipe
from lipray.evaluation.outcomes import MOST_DROPPED
from lipray.models.hardware import uses_bf16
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
    bf16 = uses_bf16("auto", torch.device("cpu"))
    return measure(lambda: float(program("floor", videos, gflop, bf16)))


def idle():
    return floor().seconds


def network_floor(load, passes, videos=()):
    """For so many forward passes of the default network through each clip."""
    return lambda: (
        floor(tuple(videos), passes * len(load) * gflop_of(untrained(load.folder / "plain.yaml"))).seconds
    )


class Features:
    def __init__(self, table, model, peers):
        self.add, self.wants, self.model, self.peers = table.add, table.wants, model, peers
        self.reader = Recognizer.load(model)

    def gathering(self, load):
        self.add("Init", CLI, lambda: lipray("init", load.folder / "videos"), idle)
        with load.mirror() as url:
            self.add(
                "Fetch",
                CLI,
                lambda: lipray("fetch", "grid", "--mirror", url, "--out", load.folder / "fetched"),
                lambda: measure(program, "unzip", f"{url}/s1.zip", load.folder / "unzipped").seconds,
            )

    def cropping(self, load):
        def decoding():
            return floor(tuple(load.videos)).seconds

        def theirs(videos):
            return (lambda: self.auto_avsr(tuple(videos))) if len(load) <= MOST_FOR_PEERS else None

        self.add("Crop clips", "Python", lambda: program("crop", load.videos), decoding, theirs(load.videos))
        command = ("crop", load.joined, load.folder / "crop.npy")
        self.add("Crop one video", CLI, lambda: lipray(*command), decoding, theirs([load.joined]))

    def stages(self, load, interface, command):
        def verb(name, recipe, *options, storage="stages"):
            storage = f"storage={load.folder / interface.replace(' ', '-') / storage}"
            return lambda: command(name, load.folder / recipe, "--set", storage, *options)

        passes = partial(network_floor, load)
        theirs = (
            (lambda: self.auto_avsr(tuple(load.videos), True, load.folder))
            if len(load) <= MOST_FOR_PEERS
            else None
        )
        steps = [
            ("Extract", verb("extract", "plain.yaml"), lambda: floor(tuple(load.videos)).seconds, theirs),
            ("Train", verb("train", "plain.yaml"), passes(PASSES_TO_TRAIN * EPOCHS), None),
            ("Evaluate", verb("evaluate", "plain.yaml", "--split", "train"), passes(1 + MOST_DROPPED), None),
            ("Train again, unchanged", verb("train", "plain.yaml"), idle, None),
            ("Search", verb("tune", "search.yaml"), passes(PASSES_TO_TRAIN * (TRIALS + EPOCHS)), None),
        ]
        while steps and not self.wants(steps[-1][0], interface):
            steps.pop()
        for feature, work, least, peer in steps:
            if not self.wants(feature, interface):  # but a later step needs it
                work()
            self.add(feature, interface, work, least, peer)
        whole = verb("run", "plain.yaml", storage="run")
        self.add("Run", interface, whole, passes(PASSES_TO_TRAIN * EPOCHS, load.videos))
        rows = load.folder / f"{interface.replace(' ', '-')}.parquet"
        transcribe = ("transcribe", self.model, load.folder / "videos", "--out", rows)
        self.add(
            "Transcribe", interface, lambda: command(*transcribe), lambda: self.least_reading(load).seconds
        )

    def in_python(self, load):
        if not self.wants("Train, Evaluate", "Python"):
            return
        recipe = load.folder / "plain.yaml"
        lipray("extract", recipe)
        self.add(
            "Train", "Python", lambda: program("train", recipe), network_floor(load, PASSES_TO_TRAIN * EPOCHS)
        )
        lipray("train", recipe)  # which makes the bundle
        self.add(
            "Evaluate", "Python", lambda: program("evaluate", recipe), network_floor(load, 1 + MOST_DROPPED)
        )

    def cleaning(self, load):
        """After a clip is withdrawn."""
        if self.wants("Clean", CLI):
            recipe, listed = load.folder / "plain.yaml", (load.folder / "sentences.csv").read_text()
            lipray("extract", recipe)
            (fewer := load.folder / "fewer.csv").write_text(re.sub(r".*,test\n", "", listed))
            lipray("extract", recipe, "--set", f"data.source={fewer}")
            self.add("Clean", CLI, lambda: lipray("clean", recipe), idle)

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

        self.add("Decode", "Python", lambda: program("decode", None, *job), idle, theirs)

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
        copy, folder = shutil.copytree(self.model, load.folder / "copy"), load.folder
        commands = {
            "Export": ("models", "export", copy, "--out", folder / "model.onnx"),
            "List models": ("models", "list", copy),
            "Promote": ("models", "promote", copy, "v1"),
            "Render a cluster": ("cluster", "render", ROOT / "cluster/cluster.yaml", "--out", folder),
            "Write the schemas": ("schemas", "--out", folder / "schemas"),
            "Demo": ("demo", "--storage", folder / "demo"),
            "Help": ("--help",),
        }
        if self.peers and self.wants("Import", CLI):
            program(
                "peer_checkpoint",
                self.peers / "dctcn",
                weights := folder / "theirs.pth",
                labels := folder / "labels.txt",
            )
            commands["Import"] = (
                "models",
                "import-official",
                weights,
                "--labels",
                labels,
                "--out",
                folder / "imported",
            )
        for feature, command in commands.items():
            least = floor(gflop=int(feature in ("Export", "Import", "Demo")))
            self.add(feature, CLI, partial(lipray, *command), lambda least=least: least.seconds)

    def least_reading(self, load):
        return floor(tuple(load.videos), len(load) * gflop_of(self.reader.scorer))

    @cache  # noqa: B019 (there is one table)
    def auto_avsr(self, videos, parallel=False, out=None):
        clone, python = self.peers / "auto_avsr", self.peers / "auto_avsr-venv/bin/python"
        return measure(lambda: program("peer_crop", clone, videos, parallel, out, python=python)).seconds
