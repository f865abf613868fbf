import json
import pickle
import subprocess
import sys
from io import BytesIO

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from lipray.errors import LiprayError
from lipray.shards.codec import decode_crop, encode_crop
from lipray.shards.contact_sheet import CAPTION_PIXELS, STRIP_PIXELS, contact_sheet
from lipray.shards.dataset import Dataset
from lipray.shards.files import write_shard
from lipray.shards.schema import CropFacts, Labels, Row
from lipray.storage import locate, publish
from support.datasets import write_dataset

NOISE = np.random.default_rng(0).integers(0, 256, (12, 5, 16, 16), np.uint8)
ROWS = [(f"word {number}", "train" if number < 10 else "test", crop) for number, crop in enumerate(NOISE)]


def test_rows_come_back_by_split(storage):
    write_dataset(storage, [*ROWS, ("007", "test", NOISE[0] // 2, (0.04, 0.12))], clips_per_shard=4)
    dataset = pickle.loads(pickle.dumps(Dataset.open(storage)))
    assert [dataset.count(split) for split in ("train", "val", "test")] == [10, 0, 3]
    assert len(dataset.shards("train")) == 3
    assert dataset.table("val").num_rows == dataset.rejected().num_rows == 0
    assert dataset.table("test", ["text", "boundary_end"]).to_pydict() == {
        "text": ["word 10", "word 11", "007"],
        "boundary_end": [None, None, 0.12],
    }
    rows = dataset.table("train", ["id", "crop"]).to_pylist()
    assert [row["id"] for row in rows] == dataset.table("train", ["id"])["id"].to_pylist()
    for row in rows:
        np.testing.assert_array_equal(decode_crop(row["crop"]), NOISE[int(row["id"][-2:])])


def test_pyarrow_reads_shards_without_us(tmp_path):
    table = pq.read_table(write_dataset(tmp_path, ROWS).shards("test"))
    assert table.select(["text", "frames"]).to_pylist()[0] == {"text": "word 10", "frames": 5}


def test_the_id_follows_pixels_labels_and_splits_but_not_sharding(tmp_path):
    def identity(first, **options):
        return write_dataset(tmp_path, [first, *ROWS[1:]], **options).id

    text, split, pixels = ROWS[0]
    assert identity(ROWS[0]) == identity(ROWS[0], clips_per_shard=3)
    changed = [ROWS[0], ("other", split, pixels), (text, "val", pixels), (text, split, pixels // 2)]
    assert len({identity(first) for first in changed}) == 4


def test_an_open_dataset_is_unchanged_by_a_later_commit(storage):
    old = write_dataset(storage, ROWS)
    before = old.table("train")
    write_dataset(storage, ROWS[5:])
    assert old.table("train") == before
    assert Dataset.open(storage).count("train") == 5


def test_a_missing_or_newer_dataset_is_refused_by_name(tmp_path):
    with pytest.raises(LiprayError, match="lipray extract"):
        Dataset.open(tmp_path)
    (tmp_path / "dataset.json").write_text(json.dumps({"format_version": 99, "unheard_of": 1}))
    with pytest.raises(LiprayError, match="format_version 99"):
        Dataset.open(tmp_path)


def test_a_damaged_crop_is_noticed(tmp_path):
    dataset = write_dataset(tmp_path, ROWS)
    shard = locate(dataset.shards("test")[0])
    crop = encode_crop(NOISE[10])
    shard.write_bytes(shard.read_bytes().replace(crop, crop[:-1] + bytes([crop[-1] ^ 1])))
    with pytest.raises(OSError, match="checksum"):
        dataset.table("test")


def test_the_contact_sheet_starts_with_the_worst_tracked(tmp_path):
    shares = [1.0, 0.9, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 0.5]
    rows = [
        Row(Labels(f"c{n}", "你好", "train", "", None, None), CropFacts(3, 1, 99.0, share, 1.0, "", ""))
        for n, share in enumerate(shares)
    ]
    crops = [encode_crop(np.full((3, 32, 32), 10 * n, np.uint8)) for n in range(len(rows))]
    png = contact_sheet(locate(tmp_path), {write_shard(locate(tmp_path), rows, crops): rows})
    sheet = np.asarray(Image.open(BytesIO(png)))
    assert list(sheet[CAPTION_PIXELS::STRIP_PIXELS, 0][:3]) == [90, 10, 0]
    assert sheet[:CAPTION_PIXELS].min() < 100


@pytest.mark.parametrize("name", ["a #1?[x].mp4", "50%20 é+&.mp4"])
def test_odd_names_are_only_names(storage, name):
    folder = locate(f"{storage}/{name}")
    publish(folder / name, b"first", replace=False)
    with pytest.raises(FileExistsError):
        publish(folder / name, b"second", replace=False)
    assert locate(f"{storage}/{name}/{name}").read_bytes() == b"first"
    assert [path.name for path in folder.iterdir()] == [name]
    write_dataset(folder, ROWS)
    assert Dataset.open(str(folder)).table("test").num_rows == 2


def test_reading_needs_no_video_or_cluster_library():
    code = "import sys, lipray.shards.dataset; print({'av', 'mediapipe', 's3fs', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
