"""How well `lipray extract` uses the cores, whether its memory grows, and how small shards are.

    python benchmarks/extract.py path/to/manifest.csv [--times 10]

The manifest needs `path`, `text` and `split` columns. The large corpus lists each video several times through
links, which extraction decodes as separate files.
"""

import argparse
import csv
import io
import json
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import numpy as np
import psutil
from processes import lipray, measure

from lipray.config.crop import CropConfig
from lipray.shards.codec import decode_crop
from lipray.shards.dataset import Dataset
from lipray.shards.files import read_table
from lipray.storage import locate
from lipray.vision import Cropper

SAMPLE_CLIPS = 150


def single_core_rate(videos: list[Path]) -> float:
    """Clips a second from a bare loop on an otherwise idle machine: no Ray, no encoding, no storage."""
    cropper = Cropper(CropConfig())
    cropper.crop(videos[0])
    sample = videos[:: max(len(videos) // SAMPLE_CLIPS, 1)]
    started = time.perf_counter()
    for video in sample:
        cropper.crop(video)
    return len(sample) / (time.perf_counter() - started)


def write_recipe(folder: Path, rows: list[dict[str, str]], videos: list[Path], times: int) -> Path:
    folder.mkdir()
    with (folder / "manifest.csv").open("w", newline="") as file:
        manifest = csv.writer(file)
        manifest.writerow(["path", "text", "split"])
        for number, (row, video) in enumerate(zip(rows * times, videos * times, strict=True)):
            link = folder / f"{number}{video.suffix}"
            link.symlink_to(video)
            manifest.writerow([link.name, row["text"], row["split"]])
    (folder / "recipe.yaml").write_text("name: benchmark\ndata: {source: manifest.csv}\n")
    return folder / "recipe.yaml"


def extract(recipe: Path) -> tuple[dict, float, float]:
    """The command's result, its seconds from start to exit, and the peak megabytes of all its processes."""
    seconds, megabytes, output = measure(lipray, "extract", recipe, "--json")
    return json.loads(output), seconds, megabytes


def compare_with_npz(shard: str) -> None:
    def crops() -> Iterator[np.ndarray]:
        return (decode_crop(crop.as_py()) for crop in read_table(locate(shard), ["crop"])["crop"])

    def npz(crop: np.ndarray) -> bytes:
        np.savez_compressed(file := io.BytesIO(), data=crop)
        return file.getvalue()

    files = [npz(crop) for crop in crops()]
    ours = min(repeat(lambda: sum(map(len, crops())), number=1))
    theirs = min(repeat(lambda: sum(len(np.load(io.BytesIO(file))["data"]) for file in files), number=1))
    smaller = sum(map(len, files)) / Path(shard).stat().st_size
    print(f"a shard against .npz: {smaller:.2f}× smaller, read {theirs / ours:.1f}× as fast")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--times", type=int, default=10, help="how many times larger the large corpus is")
    parser.add_argument("--clips", type=int, help="use only the manifest's first rows")
    options = parser.parse_args()
    rows = list(csv.DictReader(options.manifest.read_text().splitlines()))[: options.clips]
    videos = [(options.manifest.parent / row["path"]).resolve() for row in rows]
    cores, single = len(psutil.Process().cpu_affinity()), single_core_rate(videos)
    print(f"one core: {single:.1f} clips/s; {cores} cores")
    with TemporaryDirectory() as folder:
        for times in sorted({1, options.times}):
            recipe = write_recipe(Path(folder, str(times)), rows, videos, times)
            result, seconds, megabytes = extract(recipe)
            rate = result["kept"] / seconds
            print(
                f"{result['kept']:,} clips: {seconds:.1f} s, {rate:.1f} clips/s, "
                f"{rate / (cores * single):.0%} of cores × one core, peak {megabytes:,.0f} MB"
            )
        print(f"again with nothing changed: {extract(recipe)[1]:.1f} s")
        shards = Dataset.open(result["dataset"]).shards("train")
        compare_with_npz(max(shards, key=lambda shard: Path(shard).stat().st_size))


if __name__ == "__main__":
    main()
