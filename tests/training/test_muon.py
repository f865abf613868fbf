import pytest
import torch

from lipray.training.augment import make_batch
from lipray.training.clips import read_with_arrow
from lipray.training.feed import Feed
from lipray.training.learner import Learner
from lipray.training.optimisers import RATE_PER_ADAMW_RATE, hidden_matrices, orthogonalise
from lipray.training.team import Team
from support.training import CPU, flash_dataset, plan


@pytest.mark.parametrize("shape", [(8, 30), (30, 8)])
def test_singular_vectors_stay_and_their_values_come_near_one(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    values = left.T @ orthogonalise(left * torch.linspace(1, 50, 8) @ right) @ right.T
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)
    assert 0.6 < values.diag().min() <= values.diag().max() < 1.25


def test_each_hidden_weight_moves_along_its_own_orthogonalised_gradient(tmp_path):
    job = plan(flash_dataset(tmp_path), weight_decay=0, warmup=0, clip_norm=None)
    learner = Learner(job, Team(CPU))
    before = {name: weight.clone() for name, weight in learner.network.named_parameters()}
    examples = next(Feed(job, read_with_arrow, Team(CPU)).batches(0))
    learner.update(make_batch(examples, job, Team(CPU), 0), 0)

    gradients, hidden = (
        dict(zip(before, learner.gradients.pieces, strict=True)),
        hidden_matrices(learner.network),
    )
    assert {before[name].ndim for name in hidden} == {2, 3, 4}
    for name, weight in learner.network.named_parameters():
        moved = (before[name] - weight) / job.train.learning_rate
        if name in hidden:
            expected = orthogonalise(gradients[name].flatten(1))
            scale = RATE_PER_ADAMW_RATE * max(len(expected) / expected.shape[1], 1) ** 0.5
            torch.testing.assert_close(moved.flatten(1), scale * expected, atol=0.01, rtol=0)
        else:  # AdamW's first step
            assert moved.abs().max() <= 1.001
    assert (before["word_head.weight"] != learner.network.word_head.weight).any()
    kept = {name: weight for name, weight in learner.network.state_dict().items() if "word_head" not in name}
    torch.testing.assert_close(
        dict(learner.average.named_parameters()), {n: kept[n] for n in before if n in kept}
    )
