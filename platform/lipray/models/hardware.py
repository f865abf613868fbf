"""Which device and precision to compute in."""

import torch

from lipray.config.train import Precision
from lipray.errors import LiprayError


def find_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.partition(":")[0] not in ("cpu", "cuda"):
        raise LiprayError(f"{name} is not a device; choose cpu, cuda or auto")
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise LiprayError("PyTorch sees no GPU on this machine; choose the device cpu")
    return torch.device(name)


def uses_bf16(precision: Precision, device: torch.device) -> bool:
    """`auto` asks for bf16 only where it is native: emulated, it is several times slower than fp32."""
    if precision not in ("auto", "fp32", "bf16"):
        raise LiprayError(f"{precision} is not a precision; choose auto, fp32 or bf16")
    if precision != "auto":
        return precision == "bf16"
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu._is_avx512_bf16_supported())
