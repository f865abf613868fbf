"""Serving beside in-process calls and beside its peers, under a long mixed load, and on long video.

    python benchmarks/serving.py speed MODEL GRID
    python benchmarks/serving.py peer OFFICIAL_MODEL GRID --dctcn CLONE --auto-avsr CLONE --peer-python PYTHON
    python benchmarks/serving.py soak MODEL GRID
    python benchmarks/serving.py joined MODEL GRID --split test

GRID is a manifest of GRID clips. The clients run on the server's cores, and their cost counts against it.
"""

import argparse
import csv
import io
import json
import multiprocessing
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import local

import av
import numpy as np
import psutil
import torch
from peer_dctcn import peer_network
from processes import megabytes

from lipray import Recognizer, mouth_crop
from lipray.bundles.bundle import Bundle
from lipray.bundles.registry import Registry, resolve
from lipray.evaluation.metrics import error_rate
from lipray.vision.preview import as_npy

CLIENTS = 16


class Server:
    def __init__(self, process):
        self.process = psutil.Process(process.pid)
        self.port = int(process.stdout.readline().rpartition(":")[2])
        self.thread = local()

    def post(self, content, **fields):
        """The status and the JSON. `content` may be a list of chunks, which go with no stated length."""
        if not hasattr(self.thread, "connection"):
            self.thread.connection = HTTPConnection("127.0.0.1", self.port)
        part = '--cut\r\nContent-Disposition: form-data; name="{}"{}\r\n\r\n'
        head = "".join(part.format(name, "") + f"{value}\r\n" for name, value in fields.items())
        head, tail = (head + part.format("file", '; filename="a"')).encode(), b"\r\n--cut--\r\n"
        body = iter([head, *content, tail]) if isinstance(content, list) else head + content + tail
        headers = {"Content-Type": "multipart/form-data; boundary=cut"}
        self.thread.connection.request("POST", "/v1/predict", body, headers)
        response = self.thread.connection.getresponse()
        return response.status, json.load(response)

    def read(self, content):
        status, answer = self.post(content)
        assert status == 200, answer
        return answer

    def megabytes(self):
        return megabytes([self.process, *self.process.children(True)])

    def kill(self, deployment):
        next(each for each in self.process.children(True) if deployment in " ".join(each.cmdline())).kill()


@contextmanager
def served(model):
    command = [sys.executable, "-m", "lipray", "serve", str(model), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            yield Server(process)
        finally:
            process.send_signal(signal.SIGTERM)


def clips(manifest, split="val"):
    with manifest.open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == split]
    return [(manifest.parent / row["path"], row["text"]) for row in rows]


def milliseconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return 1000 * (time.perf_counter() - started)


def percentiles(name, times):
    print("| {} | {:.0f} | {:.0f} | {:.0f} |".format(name, *np.percentile(times, [50, 95, 99])), flush=True)


def in_turns(contenders, items, turn=10):
    """Each one's times for all the items. They alternate, so that a busy spell slows them alike."""
    times = [[] for _ in contenders]
    for start in range(0, len(items), turn):
        for function, its in zip(contenders, times, strict=True):
            function(items[start])
            its += [milliseconds(function, item) for item in items[start : start + turn]]
    return times


def start_worker(model):
    global worker
    torch.set_num_threads(1)
    worker = Recognizer.load(model)


def work(video):
    worker.predict(io.BytesIO(video))


def speed(args):
    videos = [path.read_bytes() for path, _ in clips(args.grid)]
    reader, spawn = Recognizer.load(args.model), multiprocessing.get_context("spawn")
    with (
        spawn.Pool(2, start_worker, [args.model]) as workers,
        served(args.model) as server,
        ThreadPoolExecutor(CLIENTS) as clients,
    ):
        workers.map(work, videos[:8], 1)
        alone, http = in_turns([lambda video: reader.predict(io.BytesIO(video)), server.read], videos * 2)
        crowded, pair, crowd = [], 0, 0
        for _ in range(args.rounds):
            crowd += milliseconds(
                lambda: crowded.extend(
                    clients.map(lambda video: milliseconds(server.read, video), videos * 2)
                )
            )
            pair += milliseconds(workers.map, work, videos * 2, 1)
    print("| ms | p50 | p95 | p99 |\n|---|---|---|---|")
    percentiles("In process", alone)
    percentiles("HTTP, one client", http)
    percentiles(f"HTTP, {CLIENTS} clients", crowded)
    print(f"HTTP adds {np.median(http) - np.median(alone):.1f} ms at the median.")
    rate, bare = 1000 * len(crowded) / crowd, 1000 * len(crowded) / pair
    print(f"{rate:.1f} videos/s is {rate / bare:.0%} of two in-process workers' {bare:.1f}.")


def peer(args):
    """Their cropper runs in an environment of its own, so their model gets a tensor of the crop's size."""
    network = peer_network(args.dctcn, 500, torch.device("cpu")).eval()
    command = [args.peer_python, Path(__file__).with_name("crop.py"), "work", "auto-avsr", args.auto_avsr]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    paths, frames = [path for path, _ in clips(args.grid)[:20]], torch.randn(1, 1, 75, 88, 88)

    def their_crop(path):
        print(json.dumps([str(path)]), file=cropper.stdin, flush=True)
        assert json.loads(cropper.stdout.readline())

    with subprocess.Popen(command, **pipes) as cropper, served(args.model) as server, torch.inference_mode():
        contenders = [
            their_crop,
            lambda _: network(frames, lengths=[75]),
            lambda p: server.read(p.read_bytes()),
        ]
        crop, model, ours = map(np.median, in_turns(contenders, paths, turn=5))
    print(f"Auto-AVSR's cropping {crop:.0f} ms + the official model {model:.0f} ms; lipray {ours:.0f} ms")
    print(f"{(crop + model) / ours:.2f}× as fast")


def mixed_requests(grid):
    """(content, fields, expected status)"""
    paths = [path for path, _ in clips(grid)[:8]]
    crops, video = (
        [as_npy(mouth_crop(path)[15 : 35 + n]) for n, path in enumerate(paths)],
        paths[0].read_bytes(),
    )
    good = [(content, {}, 200) for content in [*crops, *crops[:5], video]]
    broken = [(content, {}, 422) for content in (b"", b"not a video", video[:3000], crops[0][:1000])]
    return [*good, *broken, (crops[0], {"grammar": "nonsense"}, 422), (crops[0], {"beam_width": 9999}, 422)]


def soak(args):
    requests, bundle = mixed_requests(args.grid), Bundle.read(resolve(args.model))
    reader, good = Recognizer(bundle, ""), {content for content, _, status in requests if status == 200}
    expected = {content: reader.predict(io.BytesIO(content)) for content in good}

    def ask(number):
        content, fields, wanted = requests[number % len(requests)]
        status, answer = server.post(content, **fields)
        if status == wanted == 200:
            right = expected[content]
            same = answer["text"] == right.text and np.isclose(answer["confidence"], right.confidence, 0.05)
            return f"{'right' if same else 'WRONG'} by {answer['model'].rpartition('/')[2]}"
        return "refused as it should be" if status == wanted else f"WRONG status {status}"

    with TemporaryDirectory() as folder:
        registry = Registry.of(folder, "soak")
        for _ in range(2):
            registry.promote_if_first(registry.add(bundle))
        with served(registry.folder) as server, ThreadPoolExecutor(CLIENTS) as clients:
            events = {
                3: lambda: registry.promote("v2"),
                5: lambda: server.kill("Network"),
                6: lambda: server.kill("Cropping"),
            }
            outcomes, memory, tenth = Counter(), [], args.requests // 10
            for number, outcome in enumerate(clients.map(ask, range(args.requests)), 1):
                outcomes[outcome] += 1
                if number % tenth == 0:
                    memory.append(round(server.megabytes()))
                    events.get(number // tenth, lambda: None)()
            print(dict(outcomes), f"\nMB after each tenth: {memory}", flush=True)
            oversized(server)


def oversized(server, uploads=8):
    before = peak = server.process.memory_info().rss
    with ThreadPoolExecutor(uploads) as clients:
        sending = [clients.submit(server.post, [bytes(10**6)] * 1000) for _ in range(uploads)]
        while not all(each.done() for each in sending):
            peak = max(peak, server.process.memory_info().rss)
            time.sleep(0.01)
    statuses = dict(Counter(each.result()[0] for each in sending))
    print(f"{uploads} uploads of 1 GB at once: {statuses}, {(peak - before) / 1e6:.0f} MB at the peak")


def end_to_end(paths):
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as video:
        stream = video.add_stream(
            "libx264", rate=25, width=360, height=288, options={"preset": "veryfast", "crf": "16"}
        )
        for path in paths:
            with av.open(path) as clip:
                for frame in clip.decode(video=0):
                    planes = frame.to_ndarray(format="yuv420p")
                    video.mux(stream.encode(av.VideoFrame.from_ndarray(planes, format="yuv420p")))
        video.mux(stream.encode())
    return file


def joined(args):
    reader, listed = Recognizer.load(args.model), clips(args.grid, args.split)
    print("| Clips | WER apart | WER joined | Segments |\n|---|---|---|---|")
    for start in range(0, len(listed) - 19, 20):
        paths, texts = zip(*listed[start : start + 20], strict=True)
        apart = error_rate("wer", texts, [reader.predict(path).text for path in paths])
        result = reader.predict(end_to_end(paths))
        together = error_rate("wer", [" ".join(texts)], [result.text])
        print(
            f"| {start + 1}–{start + 20} | {apart:.1%} | {together:.1%} | {len(result.segments)} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    subparsers = parser.add_subparsers(required=True)
    verbs = {verb: subparsers.add_parser(verb.__name__) for verb in (speed, peer, soak, joined)}
    for verb, its in verbs.items():
        its.set_defaults(run=verb)
        its.add_argument("model")
        its.add_argument("grid", type=Path)
    verbs[speed].add_argument("--rounds", type=int, default=3)
    for option in ("--dctcn", "--auto-avsr", "--peer-python"):
        verbs[peer].add_argument(option, type=Path, required=True)
    verbs[soak].add_argument("--requests", type=int, default=5000)
    verbs[joined].add_argument("--split", default="val")
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
