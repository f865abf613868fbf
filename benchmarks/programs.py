"""What table.py times in a fresh process: lipray's Python interface, its peers, and the floor.

    python benchmarks/programs.py NAME ARGUMENTS_AS_JSON

Some run in a peer's environment, so each imports only what it needs.
"""

import json
import os
import sys
import time
from functools import partial
from multiprocessing import Pool
from pathlib import Path

CORES = len(os.sched_getaffinity(0))
MATRIX_SIDE = 512


def floor(videos, gflop, bf16):
    """Decode the videos and multiply that much, on every core. Prints the seconds less start-up."""
    if videos:
        import crop  # noqa: F401 (once, before the fork)
    if gflop:
        import torch

        torch.set_num_threads(1)
    with Pool(CORES) as pool:
        started = time.perf_counter()
        pool.map(_decode, videos, 1)
        pool.map(partial(_multiply, bf16), [gflop / CORES] * CORES * bool(gflop), 1)
        print(time.perf_counter() - started)


def _decode(path):
    from crop import decoded

    return sum(1 for _ in decoded(path))


def _multiply(bf16, gflop):
    import torch

    square, product = torch.randn(2, MATRIX_SIDE, MATRIX_SIDE, dtype=torch.bfloat16 if bf16 else None)
    for _ in range(round(gflop * 1e9 / (2 * MATRIX_SIDE**3))):
        torch.mm(square, square, out=product)


def unzip(url, out):
    from io import BytesIO
    from urllib.request import urlopen
    from zipfile import ZipFile

    ZipFile(BytesIO(urlopen(url).read())).extractall(out)


def crop(videos):
    import lipray

    for video in videos:
        lipray.mouth_crop(video)


def predict(model, videos):
    import lipray

    reader = lipray.Recognizer.load(model)
    for video in videos:
        print(reader.predict(video).text)


def train(recipe):
    import torch

    from lipray.training import loop
    from lipray.training.job import Job
    from lipray.training.runs import Run

    recipe, dataset = _extracted(recipe)
    job = Job.plan(recipe.task, recipe.model, recipe.train, dataset)
    loop.train(job, Run.open(recipe.storage, recipe.name, job), torch.device("cpu"))


def evaluate(recipe):
    from lipray.bundles.registry import resolve
    from lipray.config.cluster import Cluster
    from lipray.stages import evaluate as stage

    recipe, dataset = _extracted(recipe)
    stage.evaluate(
        recipe, Cluster(), dataset, resolve(f"{recipe.storage}/models/{recipe.name}"), split="train"
    )


def _extracted(file):
    from lipray.config.loading import load_recipe
    from lipray.shards.dataset import Dataset, dataset_folder

    recipe = load_recipe(file)
    return recipe, Dataset.open(dataset_folder(recipe.storage, recipe.name))


def decode(peer, scores, labels, width):
    import numpy as np

    if peer:
        from decode_peers import PEERS

        prepare, search = PEERS[peer](labels, width, None)
    else:
        import lipray

        prepare, search = np.asarray, lipray.BeamDecoder(labels, 0, width).decode
    for clip in np.load(scores).values():
        search(prepare(clip))


def peer_crop(clone, videos, parallel, out):
    """Auto-AVSR's pipeline, in one process or in one a core. With `out`, it saves .npz files there."""
    if not parallel:
        return _peer_crop(clone, out, videos)
    with Pool(CORES) as pool:
        shares = [videos[first::CORES] for first in range(min(CORES, len(videos)))]
        return pool.map(partial(_peer_crop, clone, out), shares)


def _peer_crop(clone, out, videos):
    import numpy as np
    from crop import contender

    crop = contender("auto-avsr", clone)
    for video in videos:
        pixels = crop(video)
        if out:
            np.savez_compressed(Path(out, Path(video).stem), data=pixels)


def peer_network(clone, clips, frames, batch=None):
    """The DC-TCN authors' code, reading clips one by one or training on batches. Its input costs nothing."""
    import torch
    from peer_dctcn import peer_network, training_step

    network = peer_network(Path(clone), 500, torch.device("cpu"))
    if batch:
        optimiser = torch.optim.AdamW(network.parameters())
        for first in range(0, clips, batch):
            training_step(network, optimiser, torch.randn(min(batch, clips - first), 1, frames, 88, 88))
        return
    with torch.inference_mode():
        for _ in range(clips):
            network.eval()(torch.randn(1, 1, frames, 88, 88), lengths=[frames])


def peer_checkpoint(clone, weights, labels):
    import torch
    from peer_dctcn import peer_network

    torch.save({"model_state_dict": peer_network(Path(clone), 500, "cpu").state_dict()}, weights)
    Path(labels).write_text("".join(f"WORD{number}\n" for number in range(500)))


if __name__ == "__main__":
    globals()[sys.argv[1]](*json.loads(sys.argv[2]))
