"""Checkpoints of mpc001/Lipreading_using_Temporal_Convolutional_Networks, as our network."""

import json
import pickle
import re
from collections import defaultdict
from pathlib import Path

import torch
from torch import Tensor

from lipray.config.model import BackendConfig, FrontendConfig, InputConfig, ModelConfig
from lipray.errors import LiprayError
from lipray.models.network import Network

# Every setting is spelt out: a wrong stride would load the same weights, and give other answers.
RELEASED = ModelConfig(
    input=InputConfig(resize=96, window=88, normalise="fixed", mean=0.421, std=0.165),
    frontend=FrontendConfig(
        stem_width=64,
        stem_frames=5,
        stem_kernel=7,
        stem_stride=2,
        stem_pool=True,
        widths=(64, 128, 256, 512),
        depth=2,
        spatial="mean",
    ),
    backend=BackendConfig(
        kind="released",
        kernels=(3, 5, 7),
        dilations=(1, 2, 5),
        growth=128,
        reduced=512,
        blocks=4,
        se=True,
        dropout=0.2,
    ),
    activation="silu",
)

_FEATURES = r"tcn\.tcn_trunk\.features\."
_RESNET_PARTS = {
    "conv1": "first.0",
    "bn1": "first.1",
    "relu1": "between",
    "conv2": "second.0",
    "bn2": "second.1",
    "relu2": "activation",
    "downsample": "shortcut",
}
_PLAIN_PARTS = {
    "frontend3D.0": "frontend.stem.0",
    "frontend3D.1": "frontend.stem.1",
    "frontend3D.2": "frontend.activation",
    "tcn.tcn_trunk.features.norm5": "backend.norm",
    "tcn.tcn_output": "head",
}


def load_official(checkpoint: Path, settings: Path | None = None) -> Network:
    """`settings` is the authors' JSON config; without it, the released settings are assumed."""
    theirs = _read_checkpoint(checkpoint)
    entry = theirs.get("tcn.tcn_trunk.features.transition0.conv.weight")
    if "frontend3D.0.weight" not in theirs or entry is None:
        raise LiprayError(
            f"{checkpoint} is not a video DC-TCN; the audio and MS-TCN models cannot be imported"
        )
    config = _read_settings(settings) if settings else RELEASED
    # The weights show these two; ReLU against Swish, and the dilations, they do not.
    seen = {"boundaries": entry.shape[1] > config.frontend.widths[-1]}
    seen |= {"activation": "prelu"} if "frontend3D.2.weight" in theirs else {}  # type: ignore[dict-item]
    try:
        network = Network(config.model_copy(update=seen), "word", len(theirs["tcn.tcn_output.bias"]))
        shapes = {name: value.shape for name, value in network.state_dict().items()}
        network.load_state_dict({name: _fit(parts, shapes[name]) for name, parts in _rename(theirs).items()})
    except (KeyError, RuntimeError) as error:
        assumed = settings or "the released settings; pass the authors' JSON with --config"
        raise LiprayError(f"the layers of {checkpoint} do not match {assumed}") from error
    return network


def _read_checkpoint(path: Path) -> dict[str, Tensor]:
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True)["model_state_dict"])
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError) as error:
        raise LiprayError(f"{path} is not a checkpoint of plain tensors under `model_state_dict`") from error


def _read_settings(path: Path) -> ModelConfig:
    try:
        theirs = json.loads(path.read_bytes())
        kernels, dilations = theirs["densetcn_kernel_size_set"], theirs["densetcn_dilation_size_set"]
        (layers,), (growth,) = set(theirs["densetcn_block_config"]), set(theirs["densetcn_growth_rate_set"])
        backend = BackendConfig(
            kind="released",
            kernels=kernels,
            dilations=tuple(dilations[layer % len(dilations)] for layer in range(layers)),
            growth=growth // len(kernels),
            reduced=theirs["densetcn_reduced_size"],
            blocks=len(theirs["densetcn_block_config"]),
            se=theirs["densetcn_se"],
            dropout=theirs["densetcn_dropout"],
        )
        activation = theirs["relu_type"].replace("swish", "silu")
        return ModelConfig(
            input=RELEASED.input, frontend=RELEASED.frontend, backend=backend, activation=activation
        )
    except KeyError as error:
        raise LiprayError(f"{path} is not a DC-TCN config: it lacks {error}") from error
    except (ValueError, TypeError) as error:
        raise LiprayError(f"{path} is not a DC-TCN config whose blocks are all of one size") from error


def _rename(theirs: dict[str, Tensor]) -> dict[str, list[Tensor]]:
    """Our name → their tensors. There are several where we hold parallel branches as one."""
    ours = defaultdict(list)
    for name in sorted(theirs):
        value = theirs[name]
        if re.search(r"cbcr._\d+\.net\.0\.bias", name):
            continue
        if re.search(r"cbcr._\d+\.net\.1\.running_mean", name):  # their convolution's bias only moves this
            value = value - theirs[name.replace("1.running_mean", "0.bias")]
        ours[_our_name(name)].append(value.T if "_se_" in name else value)
    return ours


def _our_name(name: str) -> str:
    module, _, tensor = name.rpartition(".")
    if match := re.fullmatch(r"trunk\.layer(\d)\.(\d)\.(\w+)(.*)", module):
        block = 2 * (int(match[1]) - 1) + int(match[2])
        return f"frontend.blocks.{block}.{_RESNET_PARTS[match[3]]}{match[4]}.{tensor}"
    if match := re.fullmatch(_FEATURES + r"transition(\d+)\.(\w+)", module):
        part = match[2] if match[2] in ("conv", "norm") else "activation"
        return f"backend.blocks.{match[1]}.transition.{part}.{tensor}"
    if match := re.fullmatch(_FEATURES + r"denseblock(\d+)\.denselayer(\d+)\.(.+)", module):
        layer = f"backend.blocks.{int(match[1]) - 1}.layers.{int(match[2]) - 1}"
        return f"{layer}.{_our_layer_part(match[3], tensor)}"
    return f"{_PLAIN_PARTS[module]}.{tensor}"


def _our_layer_part(module: str, tensor: str) -> str:
    if "_se_" in module:
        return "first.se.squeeze" if module.endswith("0") else "first.se.excite"
    if match := re.fullmatch(r"cbcr([01])_(\d+)\.net\.(\d)", module):
        part = {"0": f"convs.{match[2]}", "1": "norm", "3": "activation"}[match[3]]
        return f"{('first', 'second')[int(match[1])]}.{part}.{tensor}"
    return {"downsample": "shortcut", "relu_final": "activation"}[module] + f".{tensor}"


def _fit(parts: list[Tensor], shape: torch.Size) -> Tensor:
    """Join the branches, and drop the axes of length one that Conv3d and Conv1d have."""
    joined = torch.cat(parts) if shape else parts[0]
    return joined.reshape(shape)
