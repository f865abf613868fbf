import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from lipray.config.model import ModelConfig
from lipray.models import frozen, winograd
from lipray.models.export import FromCrops
from lipray.models.layers import TemporalConv
from lipray.models.network import Network
from lipray.models.scoring import Scorer

CPU = torch.device("cpu")
# Wide enough for every fast path.
WIDE = {
    "input": {"resize": 24, "window": 20, "normalise": "fixed"},
    "frontend": {"stem_width": 64, "stem_kernel": 3, "stem_stride": 2, "stem_pool": True, "widths": [64, 96]},
    "backend": {
        "kind": "released",
        "kernels": [3, 7],
        "dilations": [1, 5],
        "growth": 64,
        "reduced": 384,
        "blocks": 1,
    },
}


def wide_network(**changes):
    torch.manual_seed(0)
    network = Network(ModelConfig.model_validate(WIDE | changes), "sentence", 7)
    for buffer in network.buffers():
        if buffer.is_floating_point():
            buffer += 0.2 * torch.rand_like(buffer)
    return network


@pytest.mark.parametrize("side", [1, 2, 3, 5, 6, 11, 22])
def test_winograd_gives_a_convolutions_outputs_and_gradients(side, monkeypatch):
    monkeypatch.setattr(winograd, "PIECE_BYTES", 50_000)
    conv, maps = (
        winograd.Convolution(64, 72, 3, padding=1),
        torch.randn(7, 64, side, side, requires_grad=True),
    )
    found, expected = conv(maps), F.conv2d(maps, conv.weight, conv.bias, padding=1)
    assert not torch.equal(found, expected)  # it did take the other way
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=0)
    gradient = torch.randn_like(found)
    ours, theirs = (
        torch.autograd.grad(each, [maps, *conv.parameters()], gradient) for each in (found, expected)
    )
    for one, other in zip(ours, theirs, strict=True):
        assert (one - other).abs().max() < 1e-4 * other.std()


def test_winograd_follows_the_weights_after_an_inference_call():
    conv, maps = winograd.Convolution(64, 8, 3, padding=1, bias=False), torch.randn(2, 64, 7, 7)
    with torch.inference_mode():
        before = conv(maps)
    conv.weight.data *= 2
    (after := conv(maps)).sum().backward()
    torch.testing.assert_close(after, 2 * before)


def test_bf16_takes_the_ordinary_convolution():
    conv, maps = winograd.Convolution(64, 8, 3, padding=1), torch.randn(2, 64, 6, 6)
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(conv(maps), F.conv2d(maps, conv.weight, conv.bias, padding=1))


@pytest.mark.parametrize(
    ("kernel", "dilation", "frames"), [(1, 1, 4), (3, 1, 9), (7, 5, 29), (7, 5, 2), (5, 2, 1)]
)
def test_panels_give_a_temporal_convolution(kernel, dilation, frames):
    conv, x = TemporalConv(10, 96, kernel, dilation), torch.randn(3, frames, 10)
    expected = F.conv1d(x.mT, conv.weight, padding="same", dilation=dilation).mT
    torch.testing.assert_close(frozen.PanelledConv(conv)(x), expected)


@pytest.mark.parametrize("activation", ["silu", "relu", "prelu"])
def test_a_frozen_network_scores_as_the_plain_one_does_alone_and_in_a_batch(activation, monkeypatch):
    monkeypatch.setattr(frozen, "PIECE_BYTES", 200_000)
    network, rng = wide_network(activation=activation), np.random.default_rng(0)
    crops = [rng.integers(256, size=(frames, 24, 24), dtype=np.uint8) for frames in (9, 30, 1)]
    weights, score = copy.deepcopy(network.state_dict()), Scorer(network, CPU, "fp32")
    together = score(crops)
    alone = [score([crop])[0] for crop in crops]
    assert score.network.frontend.stem_frames_at_once < 9
    assert any(isinstance(module, frozen.PanelledConv) for module in score.network.modules())
    torch.testing.assert_close(network.state_dict(), weights)

    monkeypatch.setattr(winograd, "MIN_CHANNELS", 10**6)
    plain = FromCrops(network, 24).eval().requires_grad_(False)
    for crop, *found in zip(crops, together, alone, strict=True):
        expected = plain(torch.from_numpy(crop)[None], torch.tensor([len(crop)]))[0]
        np.testing.assert_allclose(found, [expected, expected], atol=1e-4, rtol=1e-4)


def test_an_exported_graph_holds_ordinary_convolutions():
    conv = winograd.Convolution(64, 8, 3, padding=1)
    graph = str(torch.export.export(conv, (torch.randn(2, 64, 6, 6),)).graph)
    assert "conv2d" in graph
    assert "embedding_bag" not in graph
