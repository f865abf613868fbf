from unittest.mock import patch

import numpy as np
from pyarrow.parquet import ParquetFile

from lipray.bundles.hearing import validation_sample
from support.datasets import write_dataset
from support.training import plan


def test_calibration_sees_every_class_of_a_sorted_validation_split_and_reads_little_else(tmp_path):
    splits = ["train"] + ["val"] * 32
    rows = [(text, split, np.zeros((5, 24, 24), np.uint8)) for text in "abcd" for split in splits]
    job = plan(write_dataset(tmp_path, rows, clips_per_shard=32))
    with patch.object(
        ParquetFile, "read_row_groups", autospec=True, side_effect=ParquetFile.read_row_groups
    ) as read:
        assert sorted(clip.text for clip in validation_sample(job, most=4)) == [*"abcd"]
    assert [call.args[1] for call in read.call_args_list] == [[0]] * 4
    assert len(validation_sample(job, most=128)) == 128
