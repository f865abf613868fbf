"""Small models for tests."""

from functools import partial

import torch

from lipray.bundles.bundle import Bundle, Manifest, decoder_for
from lipray.config.crop import CropConfig
from lipray.config.data import TextConfig
from lipray.config.decode import DecodeConfig
from lipray.config.model import ModelConfig
from lipray.models.network import Network
from lipray.text import normalise
from lipray.vision import FaceModels
from support.training import TINY

LETTERS = ("", *" abcdefghijklmnopqrstuvwxyz")


def untrained_bundle(task="sentence", labels=LETTERS, *, seed=0, name="tiny", decode=None, **model):
    """Random weights: its answers mean nothing, but depend on the pixels and on the seed."""
    torch.manual_seed(seed)
    config = ModelConfig.model_validate(TINY | model)
    manifest = Manifest(
        name=name, task=task, labels=labels, model=config, crop=CropConfig(), text=TextConfig()
    )
    decoder = decoder_for(task).fit(
        labels,
        decode or DecodeConfig(),
        train_texts=[],
        val_scores=[],
        val_texts=[],
        normalise=partial(normalise, config=manifest.text),
    )
    weights = Network(config, task, len(labels)).state_dict()
    return Bundle.pack(manifest, weights, decoder.to_files(), FaceModels.load().files)
