import pytest

from support.datasets import write_dataset
from support.evaluation import noise


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """21 test clips in shards of 17 and 4, and one training clip."""
    rows = [("a", "test", noise(seed, frames=3)) for seed in range(21)] + [("a", "train", noise(21))]
    return write_dataset(tmp_path_factory.mktemp("dataset"), rows, clips_per_shard=17)
