import copy
from itertools import product

import numpy as np
import pytest
import torch

from lipray.config.model import BACKENDS, BackendConfig, ModelConfig
from lipray.errors import LiprayError
from lipray.models.backends import Block
from lipray.models.frontend import convolve_in_3d
from lipray.models.graphs import usual_size
from lipray.models.inputs import Layout, word_flags
from lipray.models.layers import MaskedBatchNorm, TemporalConv
from lipray.models.network import Network
from lipray.models.scoring import Scorer
from support.training import TINY

CPU = torch.device("cpu")


def network(kind="partially_dense", task="sentence", **changes):
    """Random in every weight, so that no layer is hidden behind a zero."""
    torch.manual_seed(0)
    backend = TINY["backend"] | {"kind": kind, "kernels": [3, 5], "blocks": 2, "dropout": 0}
    made = Network(ModelConfig.model_validate(TINY | {"backend": backend} | changes), task, 7)
    for parameter in made.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return made


def crops(*lengths):
    rng = np.random.default_rng(0)
    return [rng.integers(256, size=(length, 96, 96), dtype=np.uint8) for length in lengths]


@pytest.mark.parametrize("task", ["sentence", "word"])
@pytest.mark.parametrize("kind", BACKENDS)
def test_a_clips_scores_do_not_depend_on_its_batch(kind, task):
    score, clips = Scorer(network(kind, task), CPU, "fp32"), crops(9, 30, 1, 17)
    for clip, together in zip(clips, score(clips), strict=True):
        assert together.shape == ((len(clip), 7) if task == "sentence" else (7,))
        np.testing.assert_allclose(together, score([clip])[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", BACKENDS)
def test_padding_stays_out_of_training_outputs_and_statistics(kind):
    tight, lengths = network(kind, "word"), np.array([12, 5, 8])
    loose = copy.deepcopy(tight)
    layout = Layout.of(lengths, CPU)
    frames = torch.randn(3, 12, 16, 16) * layout.mask[..., None]
    mask = torch.nn.functional.pad(layout.mask, (0, 0, 0, 20))
    wider = Layout(mask, mask.flatten().nonzero()[:, 0], mask.flatten().cumsum(0).view(3, 32) - 1)
    expected = tight(frames, layout, torch.zeros(3, 12))
    padded = loose(torch.nn.functional.pad(frames, (0, 0, 0, 0, 0, 20)), wider, torch.zeros(3, 32))
    torch.testing.assert_close(padded, expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(loose.state_dict(), tight.state_dict())


def test_masked_batch_norm_is_batch_norm_of_the_real_frames():
    x, mask = torch.randn(3, 6, 4) + 2, Layout.of(np.array([6, 2, 3]), CPU).mask
    ours, reference = MaskedBatchNorm(4), torch.nn.BatchNorm1d(4)
    torch.testing.assert_close(ours(x, mask)[mask[..., 0]], reference(x[mask[..., 0]]))
    torch.testing.assert_close(ours.running_mean, reference.running_mean)
    torch.testing.assert_close(ours.running_var, reference.running_var)


def measured_scales(kind):
    """Every receptive field that some choice of the block's convolutions gives, by where gradient arrives."""
    config = BackendConfig(kind=kind, kernels=(3, 5), dilations=(1, 4), growth=2, reduced=8, se=False)
    block, scales = Block(config, 8, "silu").eval(), set()
    for parameter in block.parameters():
        parameter.data.fill_(0.3)
    convs = [module for module in block.modules() if isinstance(module, TemporalConv)]
    for switches in product([0, 0.3], repeat=len(convs)):
        for conv, weight in zip(convs, switches, strict=True):
            conv.weight.data.fill_(weight)
        x = torch.ones(1, 81, 8, requires_grad=True)
        block(x, torch.ones(1, 81, 1, dtype=torch.bool))[0, 40].sum().backward()
        reached = x.grad[0].abs().sum(1).nonzero()
        scales.add(int(reached.max() - reached.min()) + 1)
    return sorted(scales - {1})


def test_dense_blocks_have_the_papers_temporal_scales():
    assert measured_scales("partially_dense") == [3, 5, 9, 11, 13, 17, 19, 21]
    assert measured_scales("fully_dense") == list(range(3, 32, 2))


def test_baselines_reach_as_far_but_by_fewer_scales():
    assert measured_scales("linear") == [31]
    assert measured_scales("multiscale") == [11, 13, 19, 21]


def test_bf16_is_close_to_fp32_and_not_the_same():
    made, clips = network(), crops(20)
    exact, quick = (Scorer(made, CPU, precision)(clips)[0] for precision in ("fp32", "bf16"))
    assert 0 < np.abs(exact - quick).max() < 0.05 * np.abs(exact).max()


def test_a_model_with_boundaries_uses_them_and_refuses_input_without():
    score, clips = Scorer(network(task="word", boundaries=True), CPU), crops(29)
    assert not np.allclose(score(clips, [(0.1, 0.3)])[0], score(clips, [(0.6, 1.0)])[0])
    with pytest.raises(LiprayError, match="needs the word's boundary"):
        score(clips)
    with pytest.raises(LiprayError, match="marks no part"):
        score(clips, [(9, 19)])


@pytest.mark.parametrize(("seconds", "first", "stop"), [(0.27, 10, 18), (0.32, 9, 19), (1.16, 0, 29)])
def test_word_flags_follow_the_authors_formula(seconds, first, stop):
    flags = word_flags((0.58 - seconds / 2, 0.58 + seconds / 2), 29)
    assert list(np.flatnonzero(flags)) == list(range(first, stop))


def test_usual_sizes_are_few_and_waste_little():
    sizes = {count: usual_size(count) for count in range(32, 5000)}
    assert all(count <= size < 1.125 * count for count, size in sizes.items())
    assert len(set(sizes.values())) < 64


@pytest.mark.parametrize(
    ("side", "kernel", "stride", "span"), [(16, 7, 2, 5), (15, 5, 2, 3), (17, 3, 4, 1), (9, 5, 3, 9)]
)
@pytest.mark.parametrize("folded", [False, True])
def test_the_stem_is_a_3d_convolution(side, kernel, stride, span, folded):
    conv, layout = torch.nn.Conv2d(span, 4, kernel, stride), Layout.of(np.array([6, 3]), CPU)
    frames = torch.randn(2, 6, side, side) * layout.mask[..., None]
    padding = (span // 2, kernel // 2, kernel // 2)
    expected = torch.nn.functional.conv3d(
        frames[:, None], conv.weight[:, None], conv.bias, (1, stride, stride), padding
    )
    found = convolve_in_3d(conv, frames, layout.real, stride if folded else 1)
    torch.testing.assert_close(found, expected.transpose(1, 2)[layout.mask[..., 0]])


def test_a_front_end_of_four_channels_can_be_trained():
    network = Network(ModelConfig(frontend={"stem_width": 4, "widths": [4]}), "word", 3)
    for frames in range(20, 30):
        layout = Layout.of(np.array([frames] * 4), torch.device("cpu"))
        network(torch.randn(4, frames, 36, 36), layout, None).sum().backward()
    assert network.frontend.blocks[0].shortcut[0].weight.grad.abs().sum() > 0
