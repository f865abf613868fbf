"""How long the driver takes to list a large corpus, beside a bare walk that only asks each file's size.

    python benchmarks/listing.py --clips 500000

The videos are empty files. An audit hook counts any that is opened.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from lipray.config.data import DataConfig
from lipray.corpora import list_clips
from lipray.corpora.splits import assign_splits

WORDS = 500
T = TypeVar("T")


def write_corpus(root: Path, clips: int) -> None:
    """LRW's layout, which is also a folder per label, and a manifest of it with no two texts alike."""
    rows = ["path,text\n"]
    for word in range(WORDS):
        for split, share in {"train": 0.9, "val": 0.05, "test": 0.05}.items():
            (root / f"WORD{word}" / split).mkdir(parents=True)
            for number in range(round(share * clips / WORDS)):
                name = f"WORD{word}/{split}/WORD{word}_{number:05}.mp4"
                os.close(os.open(f"{root}/{name}", os.O_CREAT))
                rows.append(f"{name},It's sentence {len(rows)} of this corpus.\n")
    (root / "manifest.csv").write_text("".join(rows))


def bare_walk(root: Path) -> list[int]:
    return [os.stat(f"{at}/{name}").st_size for at, _, names in os.walk(root) for name in names]  # noqa: PTH116


def timed(work: Callable[..., T], *args: object, **kwargs: object) -> tuple[T, float]:
    began = time.perf_counter()
    return work(*args, **kwargs), time.perf_counter() - began


def measure(root: Path) -> None:
    opened: list[str] = []
    sys.addaudithook(
        lambda event, args: (
            opened.append(args[0]) if event == "open" and str(args[0])[-4:] == ".mp4" else None
        )
    )
    bare_walk(root)  # so that every contender finds the same warm cache
    _, bare_s = timed(bare_walk, root)
    print(f"bare walk            {bare_s:5.1f} s")
    for layout, source in {"lrw": root, "folders": root, "manifest": root / "manifest.csv"}.items():
        config = DataConfig.model_validate({"source": str(source), "format": layout})
        clips, seconds = timed(list_clips, config)
        print(f"list {layout:<15} {seconds:5.1f} s  {seconds / bare_s:.1f}× the walk  {len(clips):,} clips")
    _, seconds = timed(assign_splits, clips, config, earlier={}, digests={}, task="sentence")
    print(f"split the manifest   {seconds:5.1f} s")
    print(f"videos opened: {len(opened)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=500_000)
    parser.add_argument("--folder", type=Path, help="keep the corpus here, and use it again if it is there")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = options.folder or Path(scratch)
        if not (root / "manifest.csv").exists():
            write_corpus(root, options.clips)
        measure(root)


if __name__ == "__main__":
    main()
