"""What decoding does for a trained GRID model: WER by kind of guidance, word times, and the uncertain mark.

    python benchmarks/decode_grid.py MODEL grid/manifest.csv [FOLDER_OF_OTHER_SPEAKERS]...

The corpus's word times are read from alignments/ beside the manifest. Weights are chosen on validation.
With --save-scores it also writes the input of decode.py.
"""

import csv
import tempfile
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from decode import write_arpa

from lipray import BeamDecoder, Recognizer
from lipray.config.decode import DecodeConfig
from lipray.decoding import SentenceDecoder
from lipray.decoding.best_path import best_path
from lipray.decoding.kneser_ney import estimate
from lipray.evaluation.metrics import error_rate
from lipray.units import FPS

GRAMMAR = Path(__file__).parents[1] / "jobs" / "grid.jsgf"
TICKS_PER_FRAME = 1000
SETTLING_FRAMES = 3  # after the last word, while the mouth closes
STUTTER_FRAMES = 4  # shown each frame this long, as in a poor video call, the model is unsure


def report_guidance(labels, texts, scores, split, arpa):
    write_arpa(arpa, *estimate([text.split() for text in texts["train"]], order=3))
    words = sorted({word for text in texts["train"] for word in text.split()})
    configs = {
        "plain beam search": DecodeConfig(automatic=False),
        "the training words boosted": DecodeConfig(automatic=False, boost=words),
        "word list": DecodeConfig(words=words),
        "ARPA trigrams of the training text": DecodeConfig(language_model=str(arpa)),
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
        guidance = decoder.guidance
        weights = f", weight {guidance.language_model_weight}, bonus {guidance.word_bonus}"
        chosen = f": {guidance}{weights}" if guidance.language_model else ""
        print(f"| {name}{chosen} | {error_rate('wer', texts[split], found):.1%} |")


def word_frames(alignment):
    """(words, 2): where the corpus says that each word starts and ends."""
    rows = [row for row in map(str.split, alignment.read_text().splitlines()) if row[2] not in ("sil", "sp")]
    return np.array([row[:2] for row in rows], float) / TICKS_PER_FRAME


def at_rest(crop, words):
    """A real silent face, with its noise and sway: the frames after the last word, forwards and backwards."""
    rest = np.arange(min(int(words[-1, 1]) + SETTLING_FRAMES, len(crop) - 2), len(crop))
    return crop[np.resize([*rest, *rest[-2:0:-1]], len(crop))]


def report_word_times(labels, texts, scores, truths):
    decoder, errors = BeamDecoder(labels), []
    for text, clip, truth in zip(texts, scores, truths, strict=True):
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


def write_scores(folder, reader, crops, texts):
    folder.mkdir(parents=True, exist_ok=True)
    stuttering = [crop[np.arange(len(crop)) // STUTTER_FRAMES * STUTTER_FRAMES] for crop in crops]
    for name, clips in {"confident": crops, "unsure": stuttering}.items():
        np.savez(folder / f"{name}.npz", *reader.log_probs(clips), labels=reader.labels, texts=texts)


def main(
    model: str,
    manifest: Path,
    other_speakers: Annotated[list[Path] | None, typer.Argument()] = None,
    split: str = "test",
    save_scores: Path | None = None,
):
    reader = Recognizer.load(model)
    with manifest.open(encoding="utf-8") as file:
        table = list(csv.DictReader(file))
    rows = {name: [row for row in table if row["split"] == name] for name in ("train", "val", "test")}
    texts = {name: [row["text"] for row in part] for name, part in rows.items()}
    crops = {
        name: [reader.cropper.crop(manifest.parent / row["path"]).pixels for row in rows[name]]
        for name in dict.fromkeys(["val", split])
    }
    scores = {name: reader.log_probs(part) for name, part in crops.items()}
    with tempfile.TemporaryDirectory() as folder:
        report_guidance(reader.labels, texts, scores, split, Path(folder, "model.arpa"))
    truths = [
        word_frames(manifest.parent / "alignments" / Path(row["path"]).with_suffix(".align"))
        for row in rows[split]
    ]
    report_word_times(reader.labels, texts[split], scores[split], truths)
    unreadable = {
        "one frame, frozen": [crop[np.full(len(crop), len(crop) // 2)] for crop in crops[split]],
        "a silent face, looped": [*map(at_rest, crops[split], truths)],
    }
    for folder in other_speakers or []:
        unreadable[folder.name] = [
            reader.cropper.crop(path).pixels for path in sorted(folder.rglob("*.mp[g4]"))
        ]
    groups = {name: reader.log_probs(clips) for name, clips in unreadable.items()}
    report_confidence(reader.decoder, texts[split], {split: scores[split]} | groups)
    if save_scores:
        held_out = [[each for name in crops for each in parts[name]] for parts in (crops, texts)]
        write_scores(save_scores, reader, *held_out)


if __name__ == "__main__":
    typer.run(main)
