"""The training loop on Ray Train's workers, with its progress shown on the driver."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from tempfile import TemporaryDirectory
from threading import Thread
from typing import cast

import ray
import torch
from pyarrow import Table
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.train import FailureConfig, RunConfig, ScalingConfig, WorkerGroupError
from ray.train.torch import TorchTrainer, get_device
from ray.util.queue import Empty, Queue

from lipray.config.cluster import TrainResources
from lipray.errors import LiprayError
from lipray.evaluation.metrics import METRIC_NAMES
from lipray.progress import console, progress_bar
from lipray.stages.rendezvous import FileRendezvous
from lipray.stages.runtime import is_embedded, read_shards, real_cores
from lipray.training import loop
from lipray.training.feed import COLUMNS, Row
from lipray.training.job import Job
from lipray.training.runs import Run

# Processes use cores better than threads do, but BatchNorm needs a few clips in each.
CLIPS_PER_CPU_WORKER = 4


def train_on_workers(job: Job, run: Run, resources: TrainResources) -> None:
    scaling, threads = _scaling(job, resources)
    kind = "GPU" if scaling.use_gpu else "CPU"
    console.print(
        f"Training on {job.clips:,} clips for {job.train.epochs} epochs, with {scaling.num_workers} {kind} "
        f"worker{'s' if scaling.num_workers != 1 else ''}. TensorBoard log: {run.own_folder}"
    )
    news = Queue(actor_options={"num_cpus": 0, "label_selector": _this_node()})
    # Ray Train restarts lost workers, and the loop finds its own checkpoint, as it does without Ray.
    restarts = RunConfig(
        name="ray",
        storage_path=run.own_folder.path,
        storage_filesystem=PyFileSystem(FSSpecHandler(run.own_folder.fs)),  # one S3 client, one set-up
        failure_config=FailureConfig(resources.max_failures),
    )
    with TemporaryDirectory() as folder:
        meeting = (
            FileRendezvous("nccl" if scaling.use_gpu else "gloo", folder=folder) if is_embedded() else None
        )
        work = partial(_work, job, run, threads, news)
        trainer = TorchTrainer(work, torch_config=meeting, scaling_config=scaling, run_config=restarts)
        try:
            _follow(job, news, _start(trainer))
        finally:
            news.shutdown(force=True)


def _scaling(job: Job, resources: TrainResources) -> tuple[ScalingConfig, int]:
    """The workers to ask for, and the threads of each."""
    gpus = int(ray.cluster_resources().get("GPU", 0))
    use_gpu = gpus > 0 if resources.gpu == "auto" else resources.gpu
    cores = max(real_cores(), 1)
    usual = min(gpus, job.batch_size // 2) if use_gpu else min(cores, job.batch_size // CLIPS_PER_CPU_WORKER)
    workers = resources.workers or max(usual, 1)
    if is_embedded() and use_gpu and workers > gpus:
        raise LiprayError(f"train asks for {workers} GPU workers, and this machine has {gpus} GPUs")
    # On a cluster, an equal share of the cores might not fit on any one node.
    threads = resources.cpus_per_worker or (max(cores // workers, 1) if is_embedded() else 1)
    # An embedded Ray has nobody to share with, and a reservation that it could not meet would wait for ever.
    reserved = {"CPU": 0.01 if is_embedded() else threads}
    return ScalingConfig(num_workers=workers, use_gpu=use_gpu, resources_per_worker=reserved), threads


def _this_node() -> dict[str, str]:
    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


def _work(job: Job, run: Run, threads: int, news: Queue) -> None:
    torch.set_num_threads(threads)
    try:
        loop.train(job, run, get_device(), _stream_rows, news.put_nowait)
    except LiprayError as error:  # told to the driver, because Ray Train would only try again
        news.put(error)


def _stream_rows(shards: Sequence[str]) -> Iterator[Row]:
    for block in read_shards(shards, COLUMNS).iter_batches(batch_size=None, batch_format="pyarrow"):
        yield from cast(Table, block).to_pylist()


def _start(trainer: TorchTrainer) -> Future[object]:
    """Off the main thread, `fit` leaves Ctrl-C alone; there, it would turn it into a successful exit."""
    outcome: Future[object] = Future()

    def fit() -> None:
        try:
            outcome.set_result(trainer.fit())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=fit, daemon=True).start()
    return outcome


def _follow(job: Job, news: Queue, outcome: Future[object]) -> None:
    with progress_bar("Training", job.steps) as show:
        while not outcome.done() or not news.empty():
            with suppress(Empty):
                status = news.get(timeout=0.5)
                if isinstance(status, LiprayError):
                    raise status
                show(status.step, _describe(job, status))
    try:
        outcome.result()
    except WorkerGroupError as error:
        # Ray wraps the first error in several of its own, each with advice.
        told = str(next(iter(error.worker_failures.values())))
        cause = next(
            iter(re.findall(r"^(?!ray\.)[\w.]+Error: .*", told, re.MULTILINE)), told.partition("\n")[0]
        )
        raise LiprayError(
            f"training failed at every restart: {cause}\n"
            "Run it again to go on from the last checkpoint; LIPRAY_RAY_LOGS=1 shows the workers' output."
        ) from error


def _describe(job: Job, status: loop.Status) -> str:
    text = f"loss {status.loss:.3f}, {status.clips_per_second:.0f} clips/s"
    if last := status.last_epoch:
        text += f", epoch {last.epoch} val {METRIC_NAMES[job.metric]} {last.val_error:.1%}"
    return text
