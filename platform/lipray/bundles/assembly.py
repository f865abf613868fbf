"""From a trained network to a bundle: the decoder is chosen and calibrated on validation."""

import hashlib
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from lipray import decoding
from lipray.bundles.bundle import Bundle, Lineage, Manifest, decoder_for
from lipray.config.crop import CropConfig
from lipray.config.data import TextConfig
from lipray.config.decode import DecodeConfig
from lipray.config.recipe import Recipe
from lipray.decoding import Guidance, WordDecoder
from lipray.errors import LiprayError
from lipray.evaluation.metrics import error_rate
from lipray.models.hardware import find_device
from lipray.models.network import Network
from lipray.models.scoring import Scorer
from lipray.shards.dataset import Dataset
from lipray.text import normalise
from lipray.training.feed import Row, read_example, read_with_arrow
from lipray.training.job import Job
from lipray.training.runs import Result, Run
from lipray.vision import FaceModels

CALIBRATION_CLIPS = 500


def check_decoding(recipe: Recipe, job: Job) -> None:
    """A broken grammar should stop a job before it trains, not after."""
    decoder_for(job.task).check(job.labels, recipe.decode, partial(normalise, config=job.dataset.text))


def bundle_key(recipe: Recipe, run: Run, result: Result) -> str:
    """Changes with the weights, the decoder's settings, the content of its files, and its code."""
    settings = recipe.decode.model_dump_json(exclude={"words", "phrases", "grammar", "language_model"})
    digest = hashlib.sha256(f"{run.folder.name} {result.attempt} {settings}".encode())
    code = [path.read_bytes() for path in (*sorted(Path(decoding.__path__[0]).glob("*.py")), Path(__file__))]
    for content in (*Guidance.from_config(recipe.decode).to_files().values(), *code):
        digest.update(content)
    return digest.hexdigest()[:16]


def assemble(recipe: Recipe, job: Job, run: Run, result: Result) -> Bundle:
    weights = run.best_weights(result)
    network = Network(job.model, job.task, len(job.labels))
    network.load_state_dict(weights)
    score = Scorer(network, find_device())
    examples = [read_example(row, job.model.input) for row in validation_sample(job.dataset)]
    texts, boundaries = [example.text for example in examples], [example.boundary for example in examples]
    scores = score([example.pixels for example in examples], boundaries)
    spoiled = [spoil(example.pixels, number) for number, example in enumerate(examples)]
    decoder = decoder_for(job.task).fit(
        job.labels,
        recipe.decode,
        train_texts=job.dataset.table("train", ["text"])["text"].to_pylist(),
        val_scores=scores,
        val_texts=texts,
        unreadable_scores=score(spoiled, boundaries),
        normalise=partial(normalise, config=job.dataset.text),
    )
    manifest = Manifest(
        name=recipe.name,
        task=job.task,
        labels=job.labels,
        model=job.model,
        crop=job.dataset.crop,
        text=job.dataset.text,
        metrics={
            f"val_{job.metric}": error_rate(job.metric, texts, [decoder.read(clip).text for clip in scores]),
            "val_loss": result.best.val_loss,
        },
        lineage=Lineage(
            key=bundle_key(recipe, run, result),
            dataset=job.dataset.id,
            run=run.folder.name,
            recipe=recipe.model_copy(update={"model": job.model}).model_dump(mode="json"),
            epoch=result.best.epoch,
            history=[epoch.model_dump() for epoch in result.history],
        ),
    )
    needs_faces = job.dataset.crop.mode == "face"
    face_models = FaceModels.load(recipe.data.face_models).files if needs_faces else {}
    return Bundle.pack(manifest, weights, decoder.to_files(), face_models)


def validation_sample(dataset: Dataset, most: int = CALIBRATION_CLIPS) -> Iterator[Row]:
    """From all over the split: its first clips may be those of one speaker, or of a few classes."""
    step = (dataset.count("val") - 1) // most + 1
    return islice(read_with_arrow(dataset.shards("val")), 0, None, max(step, 1))


def spoil(pixels: np.ndarray, number: int) -> np.ndarray:
    """The same mouth saying nothing: in turn frozen, played backwards, and shuffled."""
    rng = np.random.default_rng(number)
    frames = np.arange(len(pixels))
    return pixels[
        (np.full_like(frames, rng.choice(frames)), frames[::-1], rng.permutation(frames))[number % 3]
    ]


def wrap(network: Network, name: str, labels: list[str], face_models: FaceModels) -> Bundle:
    """A bundle of a word model that was trained elsewhere, so with no validation clips to calibrate on."""
    if len(labels) != network.head.out_features or len(set(labels)) != len(labels):
        raise LiprayError(
            f"the checkpoint has {network.head.out_features} classes, and the labels have {len(labels)} "
            f"lines, {len(set(labels))} of them different; give one label a line, in the order of the classes"
        )
    manifest = Manifest(
        name=name,
        task="word",
        labels=tuple(labels),
        model=network.config,
        crop=CropConfig(),
        text=TextConfig(),
    )
    decoder = WordDecoder.fit(labels, DecodeConfig(), val_scores=[], val_texts=[])
    return Bundle.pack(manifest, network.state_dict(), decoder.to_files(), face_models.files)
