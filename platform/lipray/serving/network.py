"""The deployment that turns crops into text, putting concurrent requests through the network together."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from ray import serve

from lipray.bundles.registry import resolve
from lipray.config.cluster import ServeResources
from lipray.config.crop import CropConfig, Limits
from lipray.errors import LiprayError
from lipray.models.inputs import Span
from lipray.recognizer import Recognizer
from lipray.serving.messages import ModelCard
from lipray.serving.metrics import count_batch, record_step, timed
from lipray.serving.transport import listen_on_node_address
from lipray.stages.capacity import require_shared
from lipray.transcript import Result
from lipray.units import FPS
from lipray.vision import Crop, Cropper

VERSIONS_HELD = 2  # the new one, and the one that requests under way began with


class Pass(NamedTuple):
    recognizer: Recognizer
    pixels: np.ndarray
    boundary: Span | None
    queued_at: float


def score_together(passes: Sequence[Pass]) -> list[np.ndarray | Exception]:
    """One batch where that is possible. Otherwise each goes alone, so that a bad one fails only itself."""
    recognizers, crops, boundaries, _ = zip(*passes, strict=True)
    if len(set(recognizers)) == 1:
        try:
            return list(recognizers[0].log_probs(crops, boundaries))
        except Exception as error:
            if len(passes) == 1:
                return [error]
    return [scores for each in passes for scores in score_together([each])]


class Network:
    """A version is a bundle's location. Mistakes are returned and not raised, since Serve would log them."""

    def __init__(
        self, model: str, fallback: str, settings: ServeResources, threads: int, trust_code: bool
    ) -> None:
        listen_on_node_address()
        self._settings, self._trust_code = settings, trust_code
        self._versions: OrderedDict[str, Recognizer] = OrderedDict()
        self._loading = asyncio.Lock()
        self._requests = ThreadPoolExecutor(settings.max_requests)
        torch.set_num_threads(threads)
        self._passes = ThreadPoolExecutor(1, initializer=partial(torch.set_num_threads, threads))
        self._score.set_max_batch_size(settings.network.max_batch_size)  # type: ignore[attr-defined]
        with suppress(Exception):  # a bad promotion must not keep a replica from coming back
            self._hold(promoted := str(resolve(model)), self._load(promoted))
        if not self._versions:
            require_shared(fallback)
            self._hold(fallback, self._load(fallback))

    async def prepare(self, version: str) -> ModelCard | LiprayError:
        try:
            recognizer = await self._recognizer(version)
        except Exception as error:  # whatever is wrong with a new bundle, the old one goes on serving
            return LiprayError(str(error))
        return ModelCard.of(recognizer, self._settings)

    async def cropper(self, version: str) -> tuple[CropConfig, Callable[[], Cropper]]:
        recognizer = await self._recognizer(version)
        return recognizer.about.crop, recognizer.build_cropper

    async def read(self, version: str, crop: Crop, options: dict[str, Any]) -> Result | LiprayError:
        recognizer, loop, wanted = await self._recognizer(version), asyncio.get_running_loop(), True
        scoring_seconds: list[float] = []

        def score(crops: Sequence[np.ndarray], boundaries: Sequence[Span | None]) -> list[np.ndarray]:
            if not wanted:
                raise CancelledError
            queued_at = time.perf_counter()
            passes = [Pass(recognizer, *each, queued_at) for each in zip(crops, boundaries, strict=True)]
            scores = asyncio.run_coroutine_threadsafe(self._score_all(passes), loop).result()
            scoring_seconds.append(time.perf_counter() - queued_at)
            return scores

        def read() -> Result:
            started = time.perf_counter()
            result = recognizer.read(crop, score=score, **options)
            record_step("decode", time.perf_counter() - started - sum(scoring_seconds))
            return result

        try:
            return await asyncio.wrap_future(self._requests.submit(read))
        except LiprayError as error:
            return LiprayError(str(error))
        finally:
            wanted = False  # past its deadline, a long video stops at its next batch

    async def _score_all(self, passes: list[Pass]) -> list[np.ndarray]:
        scores: list[Any] = await asyncio.gather(*map(self._score, passes))
        for each in scores:
            if isinstance(each, Exception):
                raise each
        return scores

    @serve.batch(batch_wait_timeout_s=0)  # a batch is whatever arrived during the last one
    async def _score(self, passes: list[Pass]) -> list[np.ndarray | Exception]:
        with timed("network", *(each.queued_at for each in passes)):
            scores = await asyncio.wrap_future(self._passes.submit(score_together, passes))
        count_batch(len(passes))
        return scores

    async def _recognizer(self, version: str) -> Recognizer:
        if version not in self._versions:
            async with self._loading:
                if version not in self._versions:
                    self._hold(version, await asyncio.to_thread(self._load, version))
        self._versions.move_to_end(version)
        return self._versions[version]

    def _hold(self, version: str, recognizer: Recognizer) -> None:
        self._versions[version] = recognizer
        if len(self._versions) > VERSIONS_HELD:
            self._versions.popitem(last=False)

    def _load(self, version: str) -> Recognizer:
        """Reading a second of noise warms it, and shows up weights that give no numbers."""
        device = "auto" if self._settings.network.gpu else "cpu"
        limits = Limits(max_frame_side=self._settings.max_frame_side)
        recognizer = Recognizer.load(version, device, limits=limits, trust_code=self._trust_code)
        side = recognizer.about.crop.size
        noise = np.random.default_rng(0).integers(0, 256, (FPS, side, side), np.uint8)
        (scores,) = self._passes.submit(recognizer.log_probs, [noise], [(0, 1)]).result()
        recognizer.decoder.read(scores)
        return recognizer
