"""A network's weights, rearranged once for inference. Its results stay the same."""

from typing import cast

import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from lipray.models.frontend import ConvNorm, Frontend
from lipray.models.layers import SqueezeExcite, TemporalConv
from lipray.models.network import Network
from lipray.models.winograd import PIECE_BYTES, Convolution

PANEL_WIDTH = 32
# A smaller matrix stays in the cache as it is.
MIN_PANELLED_WEIGHTS = 2**17


def freeze(network: Network, bf16: bool) -> Network:
    """Changes the network, which cannot be trained afterwards."""
    network.eval().requires_grad_(False)
    for frontend in [each for each in network.modules() if isinstance(each, Frontend)]:
        _fold_norms(frontend)
        if network.head.weight.is_cpu:
            stem = network.config.frontend
            side = -(-network.config.input.window // stem.stem_stride)
            frontend.stem_frames_at_once = max(PIECE_BYTES // (4 * stem.stem_width * side**2), 1)
    if bf16:  # once, instead of at every call
        for module in network.modules():
            if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Linear | SqueezeExcite):
                module.bfloat16()
    elif network.head.weight.is_cpu:
        for name, module in list(network.named_modules()):
            if type(module) is TemporalConv and _gains_by_panels(module.weight):
                network.set_submodule(name, PanelledConv(module))
    return network


def _fold_norms(frontend: Frontend) -> None:
    for module in list(frontend.modules()):
        if isinstance(module, ConvNorm):
            conv = cast(Convolution, fuse_conv_bn_eval(*module))
            conv.frozen = True
            module[0], module[1] = conv, nn.Identity()
        elif isinstance(module, nn.SiLU | nn.ReLU):
            module.inplace = True


def _gains_by_panels(weight: Tensor) -> bool:
    return weight.numel() >= MIN_PANELLED_WEIGHTS and len(weight) % PANEL_WIDTH == 0


class PanelledConv(nn.Module):
    """A TemporalConv with its weights cut into narrow panels, each contiguous and for one core to multiply.

    BLAS rearranges a wide matrix in that way at every call, which for one clip takes as long as the product.
    """

    def __init__(self, conv: TemporalConv) -> None:
        super().__init__()
        (self.kernel,), (self.dilation,) = conv.kernel_size, conv.dilation
        self.panels = (
            conv.weight.unflatten(0, (-1, PANEL_WIDTH)).permute(3, 0, 2, 1).contiguous().flatten(0, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        """(batch, frames, channels) → (batch, frames, width)."""
        batch, frames, _ = x.shape
        reach = self.dilation * (self.kernel // 2)
        products = x.flatten(0, 1).expand(len(self.panels), -1, -1) @ self.panels
        taps = F.pad(products.view(self.kernel, -1, batch, frames, PANEL_WIDTH), (0, 0, reach, reach))
        shifted = taps.unfold(3, frames, self.dilation).diagonal(dim1=0, dim2=3)  # tap i, moved i dilations
        return shifted.permute(4, 0, 1, 3, 2).sum(0).permute(1, 2, 0, 3).flatten(2)
