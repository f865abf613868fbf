"""Tensors as safetensors bytes, which unlike a pickle cannot run code."""

from collections.abc import Mapping

import safetensors.torch
from torch import Tensor


def dump_tensors(tensors: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: tensor.contiguous() for name, tensor in tensors.items()})


def load_tensors(content: bytes) -> dict[str, Tensor]:
    return safetensors.torch.load(content)
