import os

import numpy as np
import pytest

from lipray.errors import LiprayError
from lipray.stages.runtime import is_embedded, ray_session, read_shards, real_cores
from support.datasets import write_dataset


def test_a_session_inside_a_session_leaves_ray_running(ray_cluster):
    import ray

    with ray_session():
        assert is_embedded()
    assert real_cores() <= os.cpu_count()
    assert ray.cluster_resources()["CPU"] > 2 * real_cores()


def test_shards_stream_from_any_storage(ray_cluster, storage):
    rows = [(str(number), "train", np.zeros((2, 16, 16), np.uint8)) for number in range(20)]
    shards = write_dataset(storage, rows).shards("train")
    streamed = read_shards(shards, ["text", "frames"]).take_all()
    assert sorted(streamed, key=lambda row: int(row["text"])) == [{"text": t, "frames": 2} for t, *_ in rows]
    assert read_shards([]).take_all() == []


def test_spread_work_gives_every_result_or_the_plain_error(ray_cluster):
    from lipray.stages.streaming import spread

    def refuse(number):
        raise LiprayError(f"no {number}")

    assert sorted(spread(lambda number: -number, range(5), None)) == [-4, -3, -2, -1, 0]
    with pytest.raises(LiprayError, match=r"^no 7$"):
        list(spread(refuse, [7], None))
