"""AdamW and Muon, each on its part of the flat weights and gradient."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from lipray.models.network import Network, part_of

MOMENTUM = 0.9
RATE_PER_ADAMW_RATE = 5
# An odd polynomial, applied this often, takes all but the smallest singular values near to one.
POLYNOMIAL, ROUNDS = (3.4445, -4.775, 2.0315), 4


class AdamW:
    """torch's function: its optimiser classes import the compiler, which costs each process seconds."""

    def __init__(self, weights: Tensor, gradient: Tensor) -> None:
        self.weights, self.gradient = weights, gradient
        self.state = {
            "adamw.mean": torch.zeros_like(weights),
            "adamw.square": torch.zeros_like(weights),
            "adamw.steps": weights.new_zeros(()),
        }

    def step(self, rate: float, decay: float) -> None:
        mean, square, steps = ([tensor] for tensor in self.state.values())
        adamw(
            [self.weights],
            [self.gradient],
            mean,
            square,
            [],
            steps,
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            lr=rate,
            weight_decay=decay,
        )


def hidden_matrices(network: Network) -> list[str]:
    """The names of the weights that Muon suits. Heads, gates, norms and biases are left to AdamW."""
    return [
        name
        for name, weight in network.named_parameters()
        if weight.ndim > 1 and part_of(name) not in ("head", "word_head") and ".se." not in name
    ]


def orthogonalise(matrix: Tensor) -> Tensor:
    """The same singular vectors, by the Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    a, b, c = POLYNOMIAL
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(ROUNDS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Muon:
    """Momentum whose singular values are all set to about one (Jordan and others, 2024).

    torch.optim.Muon takes no convolutions, and works in bf16, which most laptops only emulate.
    `weights` and `gradient` hold the `matrices` and nothing else.
    """

    def __init__(self, matrices: Sequence[Tensor], weights: Tensor, gradient: Tensor) -> None:
        self.weights, self.gradient = weights, gradient
        self.momentum, self.direction = torch.zeros_like(weights), torch.zeros_like(weights)
        self.state = {"muon": self.momentum}
        # Each output channel's weights lie together in memory. Their order within a row does not matter.
        shapes = [((len(each), each[0].numel()), each.storage_offset()) for each in matrices]
        self.pieces = [self.direction.as_strided(shape, (shape[1], 1), start) for shape, start in shapes]

    def step(self, adamw_rate: float, decay: float) -> None:
        rate = RATE_PER_ADAMW_RATE * adamw_rate
        self.momentum.lerp_(self.gradient, 1 - MOMENTUM)
        torch.lerp(self.gradient, self.momentum, MOMENTUM, out=self.direction)  # Nesterov's look ahead
        for piece in self.pieces:
            rows, columns = piece.shape
            torch.mul(orthogonalise(piece), max(rows / columns, 1) ** 0.5, out=piece)
        self.weights.mul_(1 - rate * decay).sub_(self.direction, alpha=rate)
