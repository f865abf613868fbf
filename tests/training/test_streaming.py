import os
import shutil
import tempfile
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path
from threading import current_thread

import numpy as np
import pytest

from lipray.training.clips import read_with_arrow
from lipray.training.feed import POOL_BATCHES, Feed
from lipray.training.team import Team
from support.s3 import BUCKET
from support.training import CPU, flash_dataset, plan


@pytest.fixture(scope="module")
def remote(s3_server):
    return flash_dataset(f"s3://{BUCKET}/streaming", clips_per_shard=16)


def streamed(dataset, read=read_with_arrow, rank=0, workers=1):
    return Feed(plan(dataset, memory_gb=0, batch_size=2 * workers), read, Team(CPU, rank, workers))


def pools(feed, count):
    return [clip for batch in islice(feed.batches(0), count * POOL_BATCHES) for clip in batch]


def counting(reads):
    def read(shards):
        reads.update(shards)
        return read_with_arrow(shards)

    return read


@pytest.mark.parametrize("workers", [2, 3, 5])
def test_streaming_workers_get_equal_parts_of_uneven_shards_and_no_clip_that_is_too_short(tmp_path, workers):
    short = ("abcabc", "train", np.zeros((2, 24, 24), np.uint8))
    dataset = flash_dataset(tmp_path, clips_per_shard=29, extra=[short])
    parts = [
        {clip.id for clip in pools(streamed(dataset, rank=i, workers=workers), 1)} for i in range(workers)
    ]
    long_enough = [
        row["id"] for row in dataset.table("train", ["id", "frames"]).to_pylist() if row["frames"] > 2
    ]
    assert sorted(clip for part in parts for clip in part) == sorted(long_enough)
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


def test_shards_are_read_off_the_training_thread_which_still_gets_the_errors(tmp_path):
    def read(shards):
        raise OSError(current_thread().name)

    with pytest.raises(OSError, match="ThreadPoolExecutor"):
        pools(streamed(flash_dataset(tmp_path), read), 1)


def test_s3_is_read_once_and_later_epochs_have_the_same_clips(remote):
    reads = Counter()
    feed, held = streamed(remote, counting(reads)), Feed(plan(remote), read_with_arrow, Team(CPU))
    next(iter(feed.validation()))  # a pass that is given up leaves no half copy behind
    reads.clear()
    clips = [*pools(feed, 2), *(clip for _ in range(4) for clip in feed.validation())]

    assert reads == Counter(remote.shards("train") + remote.shards("val"))
    originals = {clip.id: clip for clip in [*held.held, *held.validation()]}
    assert Counter(clip.id for clip in clips) == dict.fromkeys(originals, 4)
    for clip in clips:
        assert clip.text == originals[clip.id].text
        np.testing.assert_array_equal(clip.pixels, originals[clip.id].pixels)


def test_clips_for_which_the_nodes_workers_lack_room_are_read_again(remote, monkeypatch):
    reads = Counter()
    room = 2 * sum(map(len, remote.table("train", ["crop"])["crop"].to_pylist()))
    usage = shutil.disk_usage("/")._replace(free=room)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    pools(streamed(remote, counting(reads)), 2)
    assert set(reads.values()) == {1}
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    pools(streamed(remote, counting(reads)), 2)
    assert min(reads.values()) > 4


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs Linux's list of open files")
def test_the_copy_is_private_has_no_name_and_ends_with_the_feed(remote, tmp_path, monkeypatch):
    def open_copies():
        for link in Path("/proc/self/fd").iterdir():
            with suppress(FileNotFoundError):
                if link.readlink().is_relative_to(tmp_path):
                    yield link.stat()

    monkeypatch.setattr(tempfile, "tempdir", os.fspath(tmp_path))
    batches = streamed(remote).batches(0)
    next(batches)
    assert [(copy.st_nlink, copy.st_mode & 0o077) for copy in open_copies()] == [(0, 0)] * 2
    assert any(copy.st_size for copy in open_copies())
    del batches
    assert not list(open_copies())
