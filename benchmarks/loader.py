"""Shards → batches: per core against the DC-TCN authors' .npz loader, and how many cores feed one GPU.

    python benchmarks/loader.py --peer CLONE --dataset STORAGE/datasets/grid-words-cpu

CLONE is mpc001/Lipreading_using_Temporal_Convolutional_Networks. The dataset holds 29-frame word clips,
which the peer gets as its own .npz files. Both sides find their files in the page cache. A core is a second
of processor time, in any thread or process.
"""

import argparse
import sys
import time
from contextlib import suppress
from itertools import count, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import Mock, patch

import numpy as np
import psutil
import torch

from lipray.config.loading import load_recipe
from lipray.models.inputs import pad
from lipray.shards.dataset import Dataset
from lipray.stages.runtime import ray_session
from lipray.stages.streaming import stream_rows
from lipray.training import feed
from lipray.training.augment import make_batch
from lipray.training.clips import read_example, read_with_arrow
from lipray.training.job import Job
from lipray.training.team import Team

RECIPE = Path(__file__).parents[1] / "jobs" / "lrw-released.yaml"
TEAM = Team(torch.device("cpu"))
BATCH = 32
GPU_CLIPS_PER_SECOND = 3000
PEER_CLIPS = 256


def processor_seconds():
    """Of this process and of Ray's."""
    seconds = time.process_time()
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(child.cpu_times()[:4])
    return seconds


def rates(batches, number, warm_up):
    """Clips a second for each core used, and by the clock."""
    for _ in islice(batches, warm_up):
        pass
    worked, started = processor_seconds(), time.perf_counter()
    for _ in islice(batches, number):
        pass
    seconds = time.perf_counter() - started
    return number * BATCH / (processor_seconds() - worked), number * BATCH / seconds


def waiting_share(batches, number):
    """Of a stand-in for training on a GPU, which stacks each batch and sleeps for the rest of the step."""
    waiting, started = 0, time.perf_counter()
    for _ in range(number):
        asked = time.perf_counter()
        batch, given = next(batches), time.perf_counter()
        waiting += given - asked
        stack(batch)
        time.sleep(max(given + BATCH / GPU_CLIPS_PER_SECOND - time.perf_counter(), 0))
    return waiting / (time.perf_counter() - started)


def streamed(job, read=read_with_arrow):
    return feed.Feed(job, read, TEAM).batches(0)


def stack(batch):
    """All that the host does with pixels when a GPU augments them."""
    return pad([clip.pixels for clip in batch], 29, TEAM.device)


def peer_dataset(clone, job, folder):
    sys.path.insert(0, str(clone))
    sys.modules["librosa"] = Mock()  # it reads their audio only
    from lipreading.dataloaders import MyDataset, get_preprocessing_pipelines, pad_packed_collate

    (words := folder / "WORD" / "train").mkdir(parents=True)
    (folder / "labels.txt").write_text("WORD")
    for number, row in enumerate(islice(read_with_arrow(job.dataset.shards("train")), PEER_CLIPS)):
        clip = read_example(row, job.model.input)
        np.savez_compressed(words / f"{number}.npz", data=clip.pixels)
        (words / f"{number}.txt").write_text("\n" * 4 + f"Duration: {np.ptp(clip.boundary):.2f} seconds")
    augment = get_preprocessing_pipelines("video")["train"]
    return MyDataset("video", "train", folder, folder / "labels.txt", folder, augment), pad_packed_collate


def compare(clone, job):
    with TemporaryDirectory() as folder:
        clips, collate = peer_dataset(clone, job, Path(folder))
        files = cycle(path for path, _ in clips.list.values())
        loader = torch.utils.data.DataLoader(clips, BATCH, shuffle=True, collate_fn=collate)
        contenders = {
            "Pixels": (
                (np.stack([clips.load_data(path) for path in islice(files, BATCH)]) for _ in count()),
                (stack(batch) for batch in streamed(job)),
            ),
            "Augmented on the CPU": (
                (batch for _ in count() for batch in loader),
                (make_batch(batch, job, TEAM, step) for step, batch in enumerate(streamed(job))),
            ),
        }
        print("| Clips/s a core | Authors' loader | lipray | Ratio |\n|---|---|---|---|")
        for name, (their_batches, our_batches) in contenders.items():
            # Ours first works a pool ahead, so it is measured over whole pools.
            ours, _ = rates(our_batches, 2 * feed.POOL_BATCHES, warm_up=feed.POOL_BATCHES)
            our_batches.close()
            theirs, _ = rates(their_batches, 16, warm_up=2)
            print(f"| {name} | {theirs:,.0f} | {ours:,.0f} | {ours / theirs:.1f}× |", flush=True)


def feed_a_gpu(name, job, read):
    """The second epoch flat out, and the third at the GPU's pace."""
    batches, epoch = streamed(job, read), job.steps_per_epoch
    per_core, rate = rates(map(stack, batches), epoch, warm_up=epoch)
    cores, waiting = GPU_CLIPS_PER_SECOND / per_core, waiting_share(batches, epoch)
    batches.close()
    print(f"| {name} | {rate:,.0f} | {per_core:,.0f} | {cores:.1f} | {waiting:.0%} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--peer", type=Path, required=True)
    parser.add_argument("--dataset", type=Dataset.open, required=True)
    options = parser.parse_args()
    torch.set_num_threads(1)
    recipe = load_recipe(RECIPE, [f"train.batch_size={BATCH}", "train.memory_gb=0", "train.augment.mixup=0"])
    job = Job.plan("word", recipe.model, recipe.train, options.dataset)
    compare(options.peer, job)
    print(
        f"\n| From | Clips/s | A core | Cores for {GPU_CLIPS_PER_SECOND:,} clips/s | Waiting at that pace |"
    )
    print("|---|---|---|---|---|")
    feed_a_gpu("Shards, without Ray", job, read_with_arrow)
    with patch.object(feed, "worth_spooling", return_value=True):
        feed_a_gpu("The worker's copy of S3 shards", job, read_with_arrow)
    with ray_session():
        feed_a_gpu("Shards, through Ray Data", job, stream_rows)


if __name__ == "__main__":
    main()
