import numpy as np

from lipray.bundles.hearing import validation_sample
from support.datasets import write_dataset


def test_calibration_sees_every_class_of_a_sorted_validation_split(tmp_path):
    rows = [(text, "val", np.zeros((5, 96, 96), np.uint8)) for text in "abcd" for _ in range(5)]
    dataset = write_dataset(tmp_path, rows)
    assert sorted(row["text"] for row in validation_sample(dataset, most=4)) == [*"abcd"]
    assert len([*validation_sample(dataset, most=20)]) == 20
