"""How often a phrase model marks speech as `uncertain`: its own phrases, untaught ones, and other words.

    python benchmarks/phrases.py MODEL GRID [--split val]

MODEL is that of jobs/phrases-cpu.yaml. Every clip is cut and cropped as that recipe's are.
"""

from typing import Annotated

import typer

from lipray import Recognizer
from lipray.config.data import DataConfig, GridConfig
from lipray.corpora import grid

OTHER_WORDS = [(2, 3), (3, 4), (4, 6), (5, 6)]


def read(reader, source, split, words):
    """What each clip says, and the model's reading of it."""
    config = DataConfig(source=source, format="grid", grid=GridConfig(unit="phrase", phrase_words=words))
    clips = [clip for clip in grid.read(config) if clip.split == split]
    crops = [reader.cropper.crop(clip.path, start=clip.start, end=clip.end) for clip in clips]
    return [(clip.text, reader.read(crop)) for clip, crop in zip(clips, crops, strict=True)]


def share(flags):
    return f"{sum(flags)} of {len(flags)} ({sum(flags) / len(flags):.0%})"


def main(model: str, source: str, split: Annotated[str, typer.Option(help="val or test")] = "test"):
    reader = Recognizer.load(model)
    phrases = read(reader, source, split, (1, 2))
    taught = [(text, result) for text, result in phrases if text in reader.labels]
    groups = {
        "Taught phrases": taught,
        "The untaught phrases": [(text, result) for text, result in phrases if text not in reader.labels],
        "Other parts of the sentences": [
            x for words in OTHER_WORDS for x in read(reader, source, split, words)
        ],
    }
    print(f"Taught phrases read right: {share([result.text == text for text, result in taught])}\n")
    print("| Input | Uncertain |\n|---|---|")
    for name, group in groups.items():
        print(f"| {name} | {share([result.uncertain for _, result in group])} |")


if __name__ == "__main__":
    typer.run(main)
