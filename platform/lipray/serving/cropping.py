"""The deployment that turns uploads into crops. It uses no GPU, and never imports PyTorch."""

import asyncio
import io
import resource
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from ray.serve.handle import DeploymentHandle

from lipray.config.crop import CropConfig
from lipray.errors import LiprayError, Reason, VideoError
from lipray.serving.metrics import timed
from lipray.serving.transport import listen_on_node_address
from lipray.stages.isolated import IsolatedCropper
from lipray.vision import Crop, Cropper
from lipray.vision.preview import as_mp4

SHORT_CPU_SECONDS = 5
IDLE_SECONDS = 60


class Lane:
    """Decoder processes that take videos in turn. One that a video crashes or hangs is replaced."""

    def __init__(self, build: Callable[[], Cropper], processes: int, **limits: float) -> None:
        self._threads = ThreadPoolExecutor(processes)
        self._cropper = IsolatedCropper(build, **limits)

    async def crop(self, video: bytes, options: dict[str, Any]) -> Crop | LiprayError:
        return await asyncio.wrap_future(
            self._threads.submit(self._crop, video, options, time.perf_counter())
        )

    def _crop(self, video: bytes, options: dict[str, Any], queued_at: float) -> Crop | LiprayError:
        try:
            with timed("crop", queued_at):
                return self._cropper.crop(io.BytesIO(video), split=True, **options)
        except LiprayError as error:
            return error.with_traceback(None)
        except TimeoutError:
            return VideoError(Reason.DECODER_CRASH, "The upload is too slow to decode; send a smaller one.")


class Cropping:
    """Short videos have a lane of their own, so that none waits behind a long one.

    Mistakes are returned and not raised, since Serve would log them.
    """

    async def __init__(  # type: ignore[misc]
        self, network: DeploymentHandle[Any], version: str, processes: int, deadline_seconds: float
    ) -> None:
        listen_on_node_address()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a decoder's core dump would hold the upload
        self._network, self._processes, self._deadline_seconds = network, processes, deadline_seconds
        self._by_config: dict[CropConfig, tuple[Lane, Lane]] = {}
        self._by_version: dict[str, tuple[Lane, Lane]] = {}
        self._preparing = asyncio.Lock()
        await self.prepare(version)

    async def prepare(self, version: str) -> None:
        async with self._preparing:
            if version in self._by_version:
                return
            config, build = await self._network.cropper.remote(version)
            if config not in self._by_config:
                short = Lane(build, self._processes, cpu_seconds=SHORT_CPU_SECONDS)
                long = Lane(
                    build, self._processes, cpu_seconds=self._deadline_seconds, idle_seconds=IDLE_SECONDS
                )
                blank = as_mp4(np.zeros((1, 96, 96), np.uint8))  # the search for its face loads the models
                await asyncio.gather(*(short.crop(blank, {}) for _ in range(self._processes)))
                self._by_config[config] = short, long
            self._by_version[version] = self._by_config[config]

    async def crop(
        self, version: str, video: bytes, options: dict[str, Any], long: bool
    ) -> Crop | LiprayError:
        if version not in self._by_version:
            await self.prepare(version)
        return await self._by_version[version][long].crop(video, options | {"ahead": long})
