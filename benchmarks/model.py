"""Training and inference speed of the released DC-TCN architecture: lipray against its authors' code.

    python benchmarks/model.py --peer CLONE --dataset STORAGE/datasets/grid-words-cpu [--device cuda]

CLONE is mpc001/Lipreading_using_Temporal_Convolutional_Networks. The dataset holds 29-frame word clips.
Needs no Ray. Our training figure includes streaming shards, augmentation and mixup; the peer's batch is
already on the device. Our inference starts from uint8 crops; the peer's from a normalised tensor.
"""

import argparse
import statistics
import time
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from peer_dctcn import peer_network, training_step

from lipray.config.loading import load_recipe
from lipray.models.hardware import find_device
from lipray.models.scoring import Scorer
from lipray.shards.dataset import Dataset
from lipray.training.clips import read_example, read_with_arrow
from lipray.training.feed import Feed
from lipray.training.job import Job
from lipray.training.loop import Trainer
from lipray.training.runs import Run
from lipray.training.team import Team

RECIPE = Path(__file__).parents[1] / "jobs" / "lrw-released.yaml"
TRAINING_STEPS = 10  # ours differ in their clips' lengths, so a few would say little


def seconds(call, device, repeats):
    """The median of several calls, after as many again to warm up."""
    times = []
    for _ in range(2 * repeats):
        start = time.perf_counter()
        call()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[repeats:])


def describe_cpu():
    square = torch.randn(2048, 2048)
    rate = 2 * len(square) ** 3 / seconds(lambda: square @ square, square.device, 3) / 1e9
    return f"CPU, {torch.get_num_threads()} threads, which multiply fp32 matrices at {rate:.0f} GFLOP/s"


@torch.backends.cudnn.flags(enabled=True, benchmark=True)  # as the peer's main.py sets it
def peer_training(peer, batch, device, repeats):
    optimiser = torch.optim.AdamW(peer.parameters(), lr=3e-4)
    clips = torch.randn(batch, 1, 29, 88, 88, device=device)
    return batch / seconds(partial(training_step, peer, optimiser, clips), device, repeats)


@torch.backends.cudnn.flags(enabled=True, benchmark=True)
@torch.no_grad()
def peer_inference(peer, lengths, device, repeats):
    clips = torch.randn(len(lengths), 1, max(lengths), 88, 88)
    return seconds(lambda: peer.eval()(clips.to(device), lengths=lengths).cpu(), device, repeats)


def our_trainer(dataset, storage, device, batch, *changes):
    """With so many epochs that the rate stays at its peak, as it does at the start of a real run."""
    settings = [f"train.batch_size={batch}", "train.epochs=340", "train.memory_gb=0", *changes]
    recipe = load_recipe(RECIPE, [*settings, "train.checkpoint_minutes=1000"])
    job = Job.plan("word", recipe.model, recipe.train, dataset)
    return Trainer(Feed(job, read_with_arrow, Team(device)), Run.open(storage, "benchmark", job))


def our_epochs(trainer, count):
    """Each epoch's meter: its loss, clips/s and share of waiting."""
    meters = []
    for epoch in range(count):
        trainer.train_epoch(epoch)
        meters.append(trainer.meter)
    return meters


def compare_inference(peer, trainer, device, repeats):
    job = trainer.job
    rows = islice(read_with_arrow(job.dataset.shards("train")), 64)
    crops = [read_example(row, job.model.input).pixels for row in rows]
    on_gpu, network = device.type == "cuda", trainer.learner.average
    scorers = {"": Scorer(network, device)} | (
        {", compiled": Scorer(network, device, compiled=True)} if on_gpu else {}
    )
    many = 64 if on_gpu else 16
    varied = np.random.default_rng(0).integers(12, 30, many).tolist()
    for name, lengths in [("1", [29]), (many, [29] * many), (f"{many} of 12 to 29 frames", varied)]:
        batch = [crop[:length] for crop, length in zip(crops, lengths, strict=False)]
        calls = 10 if len(batch) == 1 else repeats
        theirs = peer_inference(peer, lengths, device, calls)
        for how, score in scorers.items():
            ours = seconds(partial(score, batch), device, calls)
            times = f"{ours * 1e3:.1f} against {theirs * 1e3:.1f} ms"
            print(f"inference, batch {name}{how}: {times}, {theirs / ours:.2f}×")


def compare_training(peer, trainer, device):
    """On a GPU, the last two of eight epochs; on a CPU, which is far slower, the median step."""
    batch = trainer.job.batch_size
    if device.type == "cuda":
        meters = our_epochs(trainer, 8)
        ours = statistics.harmonic_mean([meter.clips_per_second for meter in meters[-2:]])
        print(f"loss by epoch: {[round(meter.loss, 3) for meter in meters]}")
        print(f"clips/s by epoch: {[round(meter.clips_per_second) for meter in meters]}")
        print(f"waiting for clips: {meters[-1].waiting_share:.0%}")
    else:
        ours = batch / seconds(trainer.train_step, device, TRAINING_STEPS)
    theirs = peer_training(peer, batch, device, TRAINING_STEPS)
    print(f"training, batch {batch}: {ours:.2f} clips/s against {theirs:.2f}, {ours / theirs:.2f}×")


def compare_curves(new_trainer):
    """Without dropout, they differ in arithmetic alone. The last shows how far chance moves a curve."""
    ways = {
        "fp32, no graphs": ["train.precision=fp32"],
        "bf16": ["train.precision=bf16"],
        "bf16, compiled": ["train.precision=bf16", "train.compile=true"],
        "fp32, no graphs, another seed": ["train.precision=fp32", "train.seed=1"],
    }
    for way, changes in ways.items():
        trainer = new_trainer("model.backend.dropout=0", *changes)
        if "no graphs" in way:
            trainer.learner.gradients.recordings = None
        print(
            f"loss by epoch, {way}: {[round(meter.loss, 3) for meter in our_epochs(trainer, 8)]}", flush=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer", type=Path, required=True)
    parser.add_argument("--dataset", type=Dataset.open, required=True)
    parser.add_argument("--device", type=find_device, default="auto")
    parser.add_argument("--batch", type=int, default=32, help="of training")
    parser.add_argument(
        "--only", choices=["training", "inference", "curves"], help="curves need a GPU's speed"
    )
    parser.add_argument("--set", action="append", default=[], help="a change to our recipe")
    options = parser.parse_args()
    device, on_gpu = options.device, options.device.type == "cuda"
    repeats = 10 if on_gpu else 3
    parts = [options.only] if options.only else ["training", "inference", *["curves"] * on_gpu]
    print(torch.cuda.get_device_name() if on_gpu else describe_cpu())
    with TemporaryDirectory() as storage:
        new_trainer = partial(our_trainer, options.dataset, storage, device, options.batch, *options.set)
        trainer = new_trainer("train.compile=true")
        peer = peer_network(options.peer, len(trainer.job.labels), device)
        if "training" in parts:
            compare_training(peer, trainer, device)
        if "inference" in parts:
            compare_inference(peer, trainer, device, repeats)
        if "curves" in parts:
            compare_curves(new_trainer)


if __name__ == "__main__":
    main()
