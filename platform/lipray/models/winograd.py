"""3 × 3 convolutions by Winograd's minimal filtering, which takes a third of the products.

Maps are cut into tiles. Tiles and kernels are both evaluated at a few points, where the convolution is one
matrix product over the channels for each point, and the outputs are interpolated from those products.
"""

from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

# Opposite points leave zeros in the transforms, and these round less than the usual 0, ±1 and ±2.
POINTS = (0, 5 / 8, -5 / 8, 3 / 2, -3 / 2)
TILE_SIDES = (2, 3, 4)
# With fewer channels, the transforms cost more than the products save.
MIN_CHANNELS = 64
# Work is done in pieces that stay in the cache. Much larger ones would also be fresh pages every time.
PIECE_BYTES = 2**23


class Convolution(nn.Conv2d):
    """A Conv2d of square maps that takes the quicker way on a CPU, with the same weights and results."""

    frozen = False
    """The weights will never change, so they are transformed once."""
    _kernels: Tensor | None = None

    def forward(self, input: Tensor) -> Tensor:
        if self.kernel_size == (1, 1) and self.in_channels < 8:  # strided, oneDNN's backward pass crashes
            return F.conv2d(input[..., :: self.stride[0], :: self.stride[1]], self.weight, self.bias)
        if not self._gains(input):
            return super().forward(input)
        tiling = _tiling(input.shape[-1])
        if self.frozen and self._kernels is None:
            self._kernels = tiling.kernels(self.weight).contiguous()
        kernels = self._kernels if self.frozen else tiling.kernels(self.weight)
        maps: Tensor = _Filter.apply(input.permute(0, 2, 3, 1), kernels, tiling)  # type: ignore[no-untyped-call]
        return (maps if self.bias is None else maps.add_(self.bias)).permute(0, 3, 1, 2)

    def _gains(self, input: Tensor) -> bool:
        """bf16 has too few digits for the transforms, and an exported graph is left to its runtime."""
        return (
            (self.kernel_size, self.stride, self.padding) == ((3, 3), (1, 1), (1, 1))
            and self.in_channels >= MIN_CHANNELS
            and input.is_cpu
            and not torch.is_autocast_enabled("cpu")
            and not torch.compiler.is_compiling()
        )


class Sums:
    """Weighted sums of rows of channels, the same for every frame: a sparse matrix.

    That is what `embedding_bag` computes, with a kernel that holds each sum in registers.
    """

    def __init__(
        self, sums: np.ndarray, points: np.ndarray, rows: np.ndarray, weights: np.ndarray, count: int
    ) -> None:
        """For each term: which of a frame's `count` sums it is in, where its row is, and its weight."""
        order = sums.argsort(kind="stable")
        self.starts = sums[order].searchsorted(np.arange(count)).astype(np.int32)
        self.points, self.rows = points[order].astype(np.int32), rows[order].astype(np.int32)
        self.weights = weights[order].astype(np.float32)
        self.bags = lru_cache(maxsize=4)(self._bags)

    def __call__(self, x: Tensor) -> Tensor:
        """(points, frames, rows, channels) → (frames × sums, channels)."""
        rows, starts, weights = map(torch.from_numpy, self.bags(*x.shape[1:3]))
        return F.embedding_bag(rows, x.detach().flatten(0, 2), starts, mode="sum", per_sample_weights=weights)

    def _bags(self, frames: int, rows: int) -> tuple[np.ndarray, ...]:
        frame = np.arange(frames, dtype=np.int32)[:, None]
        return (
            (self.points * frames * rows + self.rows + frame * rows).ravel(),
            (self.starts + frame * len(self.rows)).ravel(),
            np.tile(self.weights, frames),
        )


class Transform:
    """Between a map's pixels and its tiles' points, by one matrix along both axes, or by its transpose."""

    def __init__(self, matrix: np.ndarray, tile: int, margin: int, side: int) -> None:
        """`matrix` is (points, tile + 2 × margin), for one axis. Pixels outside the map are zero."""
        starts = np.arange(-margin, side - margin, tile)[:, None, None]
        axis = matrix @ (starts + np.arange(matrix.shape[1])[:, None] == np.arange(side))
        tiles, points, pixels = (
            (down[:, None] * size + down).ravel()
            for down, size in zip(axis.nonzero(), axis.shape, strict=True)
        )
        weights = np.outer(axis[axis != 0], axis[axis != 0]).ravel()
        self.side, self.tiles, self.points = side, len(starts) ** 2, len(matrix) ** 2
        self.of_pixels = Sums(
            tiles * self.points + points, 0 * points, pixels, weights, self.tiles * self.points
        )
        self.of_points = Sums(pixels, points, tiles, weights, side**2)

    def to_points(self, maps: Tensor) -> Tensor:
        """(frames, side, side, channels) → (points, frames × tiles, channels)."""
        return self.of_pixels(maps.flatten(1, 2)[None]).view(-1, self.points, maps.shape[3]).transpose(0, 1)

    def to_maps(self, points: Tensor) -> Tensor:
        channels = points.shape[2]
        pixels = self.of_points(points.view(self.points, -1, self.tiles, channels))
        return pixels.view(-1, self.side, self.side, channels)


class Tiling:
    """The three transforms for maps of one size, with the tile that needs the fewest products."""

    def __init__(self, side: int) -> None:
        tile = min(TILE_SIDES, key=lambda tile: -(-side // tile) * (tile + 2))

        def evaluate(terms: int) -> np.ndarray:
            """(points, terms): a polynomial's values. The last point is infinity."""
            return np.vstack([np.vander(POINTS[: tile + 1], terms, increasing=True), np.eye(terms)[-1]])

        self.inputs = Transform(np.linalg.inv(evaluate(tile + 2)).T.round(12), tile, 1, side)
        self.outputs = Transform(evaluate(tile), tile, 0, side)
        self.taps = np.kron(evaluate(3), evaluate(3)).astype(np.float32)

    def kernels(self, weight: Tensor) -> Tensor:
        """(width, channels, 3, 3) → (points, channels, width)."""
        points = torch.from_numpy(self.taps) @ weight.permute(2, 3, 0, 1).reshape(9, -1)
        return points.view(-1, *weight.shape[:2]).mT

    def frames_at_once(self, maps: Tensor) -> int:
        frame_bytes = self.inputs.tiles * self.inputs.points * maps.shape[-1] * maps.element_size()
        pieces = -(-len(maps) * frame_bytes // PIECE_BYTES)
        return -(-len(maps) // pieces)


_tiling = cache(Tiling)


class _Filter(torch.autograd.Function):
    """Autograd would keep the transformed tiles, which are nearly three times the size of the maps."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, kernels: Tensor, tiling: Tiling) -> Tensor:
        ctx.save_for_backward(maps, kernels)
        ctx.tiling, pieces = tiling, maps.split(tiling.frames_at_once(maps))
        return torch.cat([tiling.outputs.to_maps(tiling.inputs.to_points(each) @ kernels) for each in pieces])

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        (maps, kernels), tiling = ctx.saved_tensors, ctx.tiling
        of_maps, of_kernels, frames = [], torch.zeros_like(kernels), tiling.frames_at_once(maps)
        for piece, of_outputs in zip(maps.split(frames), gradient.split(frames), strict=True):
            of_products = tiling.outputs.to_points(of_outputs)
            of_maps.append(tiling.inputs.to_maps(of_products @ kernels.mT))
            of_kernels.mT.baddbmm_(of_products.mT, tiling.inputs.to_points(piece))
        return torch.cat(of_maps), of_kernels, None
