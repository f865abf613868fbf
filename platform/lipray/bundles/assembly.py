"""From a trained network to a bundle: the decoder is chosen and calibrated on validation."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from lipray import decoding
from lipray.bundles.bundle import Bundle, Lineage, Manifest, decoder_for
from lipray.bundles.hearing import hear
from lipray.bundles.registry import Registry
from lipray.config.crop import CropConfig
from lipray.config.data import TextConfig
from lipray.config.decode import DecodeConfig
from lipray.config.recipe import Recipe
from lipray.decoding import Guidance, SentenceDecoder, WordDecoder
from lipray.decoding.word_decoder import Hearing
from lipray.errors import LiprayError
from lipray.evaluation.metrics import error_rate
from lipray.models.network import Network
from lipray.text import normalise
from lipray.training.folds import Fold
from lipray.training.job import Job
from lipray.training.runs import Result, Run
from lipray.vision import FaceModels


def check_decoding(recipe: Recipe, job: Job) -> Guidance:
    """The recipe's guidance. A broken grammar should stop a job before it trains, not after."""
    guidance = Guidance.from_config(recipe.decode)
    decoder_for(job.task).check(job.labels, guidance, partial(normalise, config=job.dataset.text))
    return guidance


def register(
    registry: Registry, recipe: Recipe, guidance: Guidance, job: Job, run: Run, folds: Sequence[Fold]
) -> str:
    """The version that holds a finished run's model. It is assembled only if there is none yet."""
    result = run.result()
    assert result
    key = _key(recipe, guidance, run, result)
    if version := registry.find(key):
        return version
    lineage = Lineage(
        key=key,
        dataset=job.dataset.id,
        run=run.folder.name,
        recipe=recipe.model_copy(update={"model": job.model}).model_dump(mode="json"),
        epoch=result.best.epoch,
        history=[epoch.model_dump() for epoch in result.history],
    )
    network = run.best_network(job)
    return registry.add(_assemble(recipe, guidance, job, network, folds, lineage, result.best.val_loss))


def _key(recipe: Recipe, guidance: Guidance, run: Run, result: Result) -> str:
    """Changes with the weights, the decoder's settings, the content of its files, and its code."""
    settings = recipe.decode.model_dump_json(exclude={"words", "phrases", "grammar", "language_model"})
    digest = hashlib.sha256(f"{run.folder.name} {result.attempt} {recipe.train.folds} {settings}".encode())
    here = Path(__file__)
    sources = [*sorted(Path(decoding.__path__[0]).glob("*.py")), here, here.with_name("hearing.py")]
    code = [path.read_bytes() for path in sources]
    for content in (*guidance.to_files().values(), *code):
        digest.update(content)
    return digest.hexdigest()[:16]


def _assemble(
    recipe: Recipe,
    guidance: Guidance,
    job: Job,
    network: Network,
    folds: Sequence[Fold],
    lineage: Lineage,
    val_loss: float,
) -> Bundle:
    own, *crossed = hear(job, network, folds)
    decoder = _fit_decoder(recipe.decode, guidance, job, own, crossed)

    def error(hearings: list[Hearing]) -> float:
        found = [decoder.read(clip).text for each in hearings for clip in each.scores]
        return error_rate(job.metric, [text for each in hearings for text in each.texts], found)

    metrics = {f"val_{job.metric}": error([own]), "val_loss": val_loss}
    if folds:
        metrics[f"cv_{job.metric}"] = error(crossed)
    manifest = Manifest(
        name=recipe.name,
        task=job.task,
        labels=job.labels,
        model=job.model,
        crop=job.dataset.crop,
        text=job.dataset.text,
        metrics=metrics,
        lineage=lineage,
    )
    needs_faces = job.dataset.crop.mode == "face"
    face_models = FaceModels.load(recipe.data.face_models).files if needs_faces else {}
    return Bundle.pack(manifest, network.state_dict(), decoder.to_files(), face_models)


def _fit_decoder(
    config: DecodeConfig, guidance: Guidance, job: Job, own: Hearing, folds: list[Hearing]
) -> WordDecoder | SentenceDecoder:
    as_trained = partial(normalise, config=job.dataset.text)
    if job.task == "word":
        return WordDecoder.fit(job.labels, config, own, folds, as_trained, guidance)
    return SentenceDecoder.fit(
        job.labels,
        config,
        train_texts=job.dataset.column("train", "text"),
        val_scores=own.scores,
        val_texts=own.texts,
        unreadable_scores=own.unreadable_scores,
        normalise=as_trained,
        guidance=guidance,
    )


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
    decoder = WordDecoder.fit(labels, DecodeConfig(), Hearing())
    return Bundle.pack(manifest, network.state_dict(), decoder.to_files(), face_models.files)
