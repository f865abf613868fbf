"""Taking a request through the two deployments, on the version that is promoted."""

import asyncio
import time
from contextlib import nullcontext, suppress
from typing import Any

from grpc import aio
from ray.exceptions import RayActorError
from ray.serve.exceptions import DeploymentUnavailableError
from ray.serve.handle import DeploymentHandle

from lipray.bundles.registry import resolve
from lipray.config.cluster import ServeResources
from lipray.errors import LiprayError, Reason, VideoError
from lipray.progress import console
from lipray.serving.guard import SHORT_UPLOAD_BYTES, Slots
from lipray.serving.messages import ModelCard
from lipray.serving.problems import Refusal
from lipray.serving.transport import direct
from lipray.transcript import Result
from lipray.vision import Crop

SHORT_SECONDS = 15
POLL_SECONDS = 1
RETRY_SECONDS = 30  # before a version that failed to load is tried again
LOAD_SECONDS = 600
ATTEMPTS = 4
# On its way to a decoder an upload is copied about ten times, so the largest ones take turns.
BULKY_BYTES = 50_000_000
LONG_REQUESTS_PER_BULKY = 4


class Dispatcher:
    """A request names its version to each replica, so it keeps one throughout, whatever is promoted."""

    def __init__(
        self,
        model: str,
        fallback: str,
        cropping: DeploymentHandle[Any],
        network: DeploymentHandle[Any],
        settings: ServeResources,
    ) -> None:
        self._model, self._version, self._settings = model, fallback, settings
        self._cropping, self._network = cropping, network
        self._long_videos = Slots(settings.max_long_requests, "long videos")
        self._bulky = asyncio.Semaphore(max(settings.max_long_requests // LONG_REQUESTS_PER_BULKY, 1))

    async def start(self) -> None:
        """Call this first, in the event loop that will serve."""
        self._cropping, self._network = direct(self._cropping), direct(self._network)
        try:
            await self._adopt(await self._promoted())
        except Exception:
            await self._adopt(self._version)
        self._following = asyncio.create_task(self._follow())

    async def stop(self) -> None:
        await asyncio.gather(self._cropping.shutdown_async(), self._network.shutdown_async())

    async def card(self) -> ModelCard:
        return self._card

    async def predict(
        self, video: bytes, cropping: dict[str, Any], reading: dict[str, Any]
    ) -> tuple[Crop, Result]:
        version, limit = self._version, self._settings.max_upload_seconds

        async def run(long: bool) -> tuple[Crop, Result]:
            options = cropping | {"max_seconds": limit if long else min(limit, SHORT_SECONDS)}
            async with self._bulky if len(video) > BULKY_BYTES else nullcontext():
                crop = await _call(self._cropping.crop, version, video, options, long)
            return crop, await _call(self._network.read, version, crop, reading)

        if len(video) <= SHORT_UPLOAD_BYTES:
            try:
                return await run(long=False)
            except VideoError as error:  # only trying shows that a small file is long, or slow to decode
                if error.reason not in (Reason.TOO_LONG, Reason.DECODER_CRASH):
                    raise
        with self._long_videos.take():
            try:
                return await run(long=True)
            except VideoError as error:
                if error.reason is Reason.TOO_LONG:
                    error.message = f"The upload is longer than the limit of {limit:g} s; send it in parts."
                raise

    async def _promoted(self) -> str:
        return str(await asyncio.to_thread(resolve, self._model))

    async def _follow(self) -> None:
        failed, retry_at = None, 0.0
        while True:
            await asyncio.sleep(POLL_SECONDS)
            version = self._model
            try:
                version = await self._promoted()
                if version != self._version and (version != failed or time.monotonic() > retry_at):
                    await self._adopt(version)
                    console.print(f"Now serving {version}")
                    failed = None
            except Exception as error:
                if version != failed:
                    console.print(f"Still serving {self._version}, since {version} cannot be loaded: {error}")
                failed, retry_at = version, time.monotonic() + RETRY_SECONDS

    async def _adopt(self, version: str) -> None:
        """Switch once every replica has it warm."""
        async with asyncio.timeout(LOAD_SECONDS):
            card: ModelCard = await _call(self._network.prepare, version)
            await _call(self._cropping.prepare, version)  # unlike a broadcast, this waits for a first replica
            for handle in (self._network, self._cropping):
                # One that dies meanwhile is no reason to stay: its successor loads the version by itself.
                with suppress(DeploymentUnavailableError):
                    await handle.broadcast("prepare", version).results_async(return_exceptions=True)
        self._version, self._card = version, card


async def _call(method: DeploymentHandle[Any], *arguments: object) -> Any:
    """Reading changes nothing, so a call whose replica died is simply made again."""
    for attempt in range(ATTEMPTS):
        try:
            answer = await method.remote(*arguments)
        except (RayActorError, aio.AioRpcError):
            await asyncio.sleep(attempt)
            continue
        if isinstance(answer, LiprayError):
            raise answer
        return answer
    raise Refusal(503, "the replicas that took this request were lost; try again")
