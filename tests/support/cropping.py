"""A corpus of tiny stand-in videos, whose content says what the decoder does with them."""

import ctypes
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from zlib import crc32

import numpy as np

from lipray.config.recipe import Recipe
from lipray.errors import Reason, VideoError
from lipray.storage import locate
from lipray.vision import Crop, Quality


def pixels_of(content, size=16):
    return np.random.default_rng(crc32(content.encode())).integers(0, 256, (12, size, size), np.uint8)


class ScriptedCropper:
    """Stands in for `Cropper`. A file holds a seed, then perhaps an act; every call is logged beside it."""

    def __init__(self, config, models=None, limits=None):
        self.size = config.size

    def crop(self, path, **options):
        path = Path(path)
        with (path.parent / "decoded.log").open("a", errors="surrogateescape") as log:
            log.write(f"{path.stem}\n")
        seed, _, act = path.read_text().partition(" ")
        if act.endswith(" once"):
            marker = path.with_suffix(".acted")
            act = "" if marker.exists() else act.removesuffix(" once")
            marker.touch()
        _perform(act)
        return Crop(pixels_of(seed, self.size), Quality(1, 200.0, 1.0, 0.9))


def _perform(act):
    match act:
        case "no_face" | "missing":
            raise VideoError(Reason(act), f"scripted {act}")
        case "crash":
            ctypes.string_at(0)
        case "spin":
            sum(range(10**15))  # in C, where Python runs no signal handler
        case "block":
            time.sleep(600)
        case "outage":
            raise ConnectionError("the storage is down")
        case "kill the decoder":
            os.kill(os.getpid(), signal.SIGKILL)
        case "kill the worker":
            os.kill(os.getppid(), signal.SIGKILL)


@dataclass
class Corpus:
    """Clips c0, c1 and so on. Of every ten, the ninth is val and the tenth test."""

    folder: Path
    storage: str

    def __post_init__(self):
        self.folder.mkdir(exist_ok=True)
        self.rows = {}

    def fill(self, count):
        for number in range(count):
            self.put(f"c{number}", split={8: "val", 9: "test"}.get(number % 10, "train"))
        return self

    def put(self, name, act="", *, seed=None, text="yes", split="train"):
        (self.folder / f"{name}.mp4").write_text(f"{seed or name} {act}")
        self.rows[name] = {"text": text, "split": split, "start": "", "end": ""}

    def recipe(self, task="sentence", limits=None, **data):
        lines = [",".join([f"{name}.mp4", *row.values()]) for name, row in self.rows.items()]
        manifest = self.folder / "manifest.csv"
        manifest.write_text("\n".join(["path,text,split,start,end", *lines]))
        data = {"source": str(manifest), "crop": {"mode": "mouth", "size": 16}, "clips_per_shard": 5} | data
        return Recipe(name="corpus", storage=self.storage, task=task, data=data, limits=limits or {})

    def decoded(self):
        """The clips decoded since this was last asked."""
        log = self.folder / "decoded.log"
        names = log.read_text(errors="surrogateescape").split() if log.exists() else []
        log.unlink(missing_ok=True)
        return sorted(names)

    def stored_bytes(self):
        """Every file in the storage, end to end."""
        root = locate(self.storage)
        return b"".join(root.fs.cat_file(path) for path in root.fs.find(root.path))


if __name__ == "__main__":  # a driver that a test can kill
    import sys

    from lipray.config.cluster import Cluster
    from lipray.stages import extract
    from lipray.stages.runtime import one_session
    from support import cropping

    extract.Cropper = cropping.ScriptedCropper
    with one_session():
        print(extract.extract(Recipe.model_validate_json(sys.argv[1]), Cluster()).summary())
