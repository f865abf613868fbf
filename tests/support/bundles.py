"""Small models for tests."""

from functools import partial

import torch

from lipray.bundles.bundle import Bundle, Manifest
from lipray.config.crop import CropConfig
from lipray.config.data import TextConfig
from lipray.config.decode import DecodeConfig
from lipray.config.model import ModelConfig
from lipray.decoding import SentenceDecoder, WordDecoder
from lipray.decoding.word_decoder import Hearing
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
    decode, as_trained = decode or DecodeConfig(), partial(normalise, config=manifest.text)
    if task == "word":
        decoder = WordDecoder.fit(labels, decode, Hearing(), normalise=as_trained)
    else:
        decoder = SentenceDecoder.fit(
            labels, decode, train_texts=[], val_scores=[], val_texts=[], normalise=as_trained
        )
    weights = Network(config, task, len(labels)).state_dict()
    return Bundle.pack(manifest, weights, decoder.to_files(), FaceModels.load().files)
