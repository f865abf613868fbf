"""What decoding does for a trained GRID model: WER by kind of guidance, word times, and the uncertain mark.

    python benchmarks/decode_grid.py MODEL grid/manifest.csv other-speakers/

The corpus's word times are read from alignments/ beside the manifest. Weights are chosen on validation.
"""

import csv
from pathlib import Path

import numpy as np
import typer

from lipray import BeamDecoder, Recognizer
from lipray.config.decode import DecodeConfig
from lipray.decoding import SentenceDecoder
from lipray.decoding.best_path import best_path
from lipray.evaluation.metrics import error_rate
from lipray.units import FPS

GRAMMAR = Path(__file__).parents[1] / "jobs" / "grid.jsgf"
TICKS_PER_FRAME = 1000


def report_guidance(labels, texts, scores, split):
    words = sorted({word for text in texts["train"] for word in text.split()})
    configs = {
        "plain beam search": DecodeConfig(automatic=False),
        "the training words boosted": DecodeConfig(automatic=False, boost=words),
        "word list": DecodeConfig(words=words),
        "automatic": DecodeConfig(),
        "grammar": DecodeConfig(grammar=str(GRAMMAR)),
        "phrases: all the manifest's sentences": DecodeConfig(phrases=[*np.concatenate([*texts.values()])]),
    }
    print("| Guidance | WER |\n|---|---|")
    found = [best_path(clip, labels) for clip in scores[split]]
    print(f"| best path | {error_rate('wer', texts[split], found):.1%} |")
    for name, config in configs.items():
        decoder = SentenceDecoder.fit(
            labels, config, train_texts=texts["train"], val_scores=scores["val"], val_texts=texts["val"]
        )
        found = [decoder.read(clip).text for clip in scores[split]]
        chosen = f", which chose {decoder.guidance}" if name == "automatic" else ""
        print(f"| {name}{chosen} | {error_rate('wer', texts[split], found):.1%} |")


def report_word_times(labels, texts, scores, alignments):
    decoder, errors = BeamDecoder(labels), []
    for text, clip, path in zip(texts, scores, alignments, strict=True):
        rows = [row for row in map(str.split, path.read_text().splitlines()) if row[2] not in ("sil", "sp")]
        truth = np.array([row[:2] for row in rows], float) / TICKS_PER_FRAME
        errors.append(np.array([(word.start, word.end) for word in decoder.align(clip, text)]) * FPS - truth)
    start, end = np.median(np.abs(np.vstack(errors)), axis=0)
    print(f"\nMedian error of word times: start {start:.2f} frames, end {end:.2f} frames.")


def report_confidence(decoder, texts, groups):
    """The first group is the one that `texts` belong to."""
    readings = {name: [decoder.read(clip) for clip in clips] for name, clips in groups.items()}
    right = [reading.text == text for reading, text in zip(next(iter(readings.values())), texts, strict=True)]
    print(f"Sentences exactly right: {np.mean(right):.0%}.\n")
    print("| Input | Uncertain | Mean confidence |\n|---|---|---|")
    for name, group in readings.items():
        uncertain, confidence = sum(each.uncertain for each in group), [each.confidence for each in group]
        print(f"| {name} | {uncertain} of {len(group)} | {np.mean(confidence):.2f} |")


def main(model: str, manifest: Path, other_speakers: Path, split: str = "test"):
    reader = Recognizer.load(model)
    with manifest.open(encoding="utf-8") as file:
        table = list(csv.DictReader(file))
    rows = {name: [row for row in table if row["split"] == name] for name in ("train", "val", "test")}
    texts = {name: [row["text"] for row in part] for name, part in rows.items()}
    crops = {
        name: [reader.cropper.crop(manifest.parent / row["path"]).pixels for row in rows[name]]
        for name in {"val", split}
    }
    scores = {name: reader.log_probs(part) for name, part in crops.items()}
    report_guidance(reader.labels, texts, scores, split)
    alignments = [
        manifest.parent / "alignments" / Path(row["path"]).with_suffix(".align") for row in rows[split]
    ]
    report_word_times(reader.labels, texts[split], scores[split], alignments)
    stills = [crop[np.full(len(crop), len(crop) // 2)] for crop in crops[split]]
    others = [reader.cropper.crop(path).pixels for path in sorted(other_speakers.rglob("*.mpg"))]
    groups = {
        split: scores[split],
        "still faces": reader.log_probs(stills),
        "other speakers": reader.log_probs(others),
    }
    report_confidence(reader.decoder, texts[split], groups)


if __name__ == "__main__":
    typer.run(main)
