"""The DC-TCN authors' network, from a checkout of their code."""

import json
import sys

import torch


def peer_network(clone, classes, device):
    sys.path.insert(0, str(clone))
    from lipreading.model import Lipreading

    settings = json.loads((clone / "configs" / "lrw_resnet18_dctcn.json").read_text())
    options = {key.removeprefix("densetcn_"): value for key, value in settings.items()}
    options["squeeze_excitation"] = options["se"]
    return Lipreading(num_classes=classes, relu_type="swish", densetcn_options=options).to(device)


def training_step(network, optimiser, clips):
    """`clips` is (batch, 1, frames, 88, 88)."""
    batch, _, frames, *_ = clips.shape
    optimiser.zero_grad()
    logits = network.train()(clips, lengths=[frames] * batch)
    torch.nn.functional.cross_entropy(logits, torch.arange(batch, device=clips.device) % 2).backward()
    optimiser.step()
