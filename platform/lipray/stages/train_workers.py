"""The training loop on Ray Train's workers, with its progress shown on the driver."""

import pickle
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from tempfile import TemporaryDirectory
from threading import Thread

import torch
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.train import WorkerGroupError, get_context
from ray.train.torch import get_device
from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig  # mypy finds V1's in ray.train
from ray.train.v2.torch.torch_trainer import TorchTrainer
from ray.util.queue import Empty, Queue

from lipray.config.cluster import TrainResources
from lipray.errors import LiprayError, cause_in
from lipray.progress import console
from lipray.stages.capacity import cores_per_gpu, most_cores, most_gpus, place, require_shared
from lipray.stages.embedded_trainer import EmbeddedTrainer
from lipray.stages.metrics import record_training
from lipray.stages.rendezvous import FileRendezvous
from lipray.stages.runtime import is_embedded, is_one_machine, ray_session, this_node
from lipray.stages.streaming import stream_rows
from lipray.stages.train_progress import training_progress
from lipray.training import loop
from lipray.training.job import Job
from lipray.training.loop import Report
from lipray.training.runs import Run
from lipray.wording import counted

# Processes use cores better than threads do, but BatchNorm needs a few clips in each.
CLIPS_PER_CPU_WORKER = 4

Loop = Callable[..., None]


@ray_session()
def train_on_workers(
    job: Job, run: Run, resources: TrainResources, train: Loop = loop.train, fold_steps: int = 0
) -> None:
    """Every worker calls `train`. A search gives its own, which can stop after any epoch."""
    scaling, threads = _scaling(job, resources)
    fewest = f"{scaling.min_workers} to " if scaling.elasticity_enabled else ""
    team = fewest + _workers(scaling.max_workers, scaling)
    with training_progress(job, run, fold_steps, f"with {team}") as report:
        while True:
            reached = run.milestones()
            try:
                return _fit(train, job, run, scaling, threads, resources.max_failures, report)
            except WorkerGroupError as error:
                # A long run on spot nodes loses any number of them, so only restarts that get nowhere end it.
                if run.milestones() <= reached or not resources.max_failures:
                    raise _explain(error) from error


def _fit(
    train: Loop, job: Job, run: Run, scaling: ScalingConfig, threads: int, max_failures: int, report: Report
) -> None:
    news = Queue(actor_options={"num_cpus": 0, "label_selector": this_node()})
    # Ray Train restarts lost workers, and the loop finds its own checkpoint, as it does without Ray.
    restarts = RunConfig(
        name="ray",
        storage_path=run.own_folder.path,
        storage_filesystem=PyFileSystem(FSSpecHandler(run.own_folder.fs)),  # one S3 client, one set-up
        failure_config=FailureConfig(max_failures),
    )
    with TemporaryDirectory() as folder:
        backend = "nccl" if scaling.use_gpu else "gloo"
        meeting = FileRendezvous(backend, folder=folder) if is_one_machine() else None
        work = partial(_work, train, job, run, threads, news)
        kind = EmbeddedTrainer if is_embedded() else TorchTrainer
        trainer = kind(work, torch_config=meeting, scaling_config=scaling, run_config=restarts)
        try:
            _follow(run, scaling, report, news, _start(trainer))
        finally:
            news.shutdown(force=True)


def _scaling(job: Job, resources: TrainResources) -> tuple[ScalingConfig, int]:
    """The workers to ask for, and the threads of each."""
    use_gpu = most_gpus() > 0 if resources.gpu == "auto" else resources.gpu
    useful = job.batch_size // (2 if use_gpu else CLIPS_PER_CPU_WORKER)
    if is_embedded():
        gpus, cores = most_gpus(), most_cores()
        workers = resources.workers or max(min(gpus if use_gpu else cores, useful), 1)
        if use_gpu and workers > gpus:
            raise LiprayError(f"train asks for {workers} GPU workers, and this machine has {gpus} GPUs")
        # It has nobody to share with, and a reservation that it could not meet would wait for ever.
        scaling = ScalingConfig(num_workers=workers, use_gpu=use_gpu, resources_per_worker={"CPU": 0.01})
        return scaling, resources.cpus_per_worker or max(cores // workers, 1)
    threads, fewest = resources.cpus_per_worker or (cores_per_gpu() if use_gpu else 1), resources.min_workers
    role, room = place("train", threads, use_gpu, least=fewest)
    most = resources.workers or max(min(room, useful), fewest)
    team = (fewest, most) if most > fewest else most
    reserved = {"CPU": threads} | role
    return ScalingConfig(num_workers=team, use_gpu=use_gpu, resources_per_worker=reserved), threads


def _workers(count: int, scaling: ScalingConfig) -> str:
    return counted(count, "GPU worker" if scaling.use_gpu else "CPU worker")


def _work(train: Loop, job: Job, run: Run, threads: int, news: Queue) -> None:
    def tell(item: object) -> None:
        news.put_nowait(pickle.dumps(item))  # given the item itself, the queue's process would import PyTorch

    torch.set_num_threads(threads)
    if get_context().get_world_rank() == 0:
        tell(get_context().get_world_size())
    try:
        require_shared(run.folder / "run.json")
        train(job, run, get_device(), stream_rows, tell)
    except LiprayError as error:  # told to the driver, because Ray Train would only try again
        tell(error)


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


def _follow(run: Run, scaling: ScalingConfig, report: Report, news: Queue, outcome: Future[object]) -> None:
    while not outcome.done() or not news.empty():
        with suppress(Empty):
            match pickle.loads(news.get(timeout=0.2)):
                case LiprayError() as error:
                    raise error
                case int(size) if not is_embedded():
                    console.print(f"Started {_workers(size, scaling)}.")
                case loop.Status() as status:
                    report(status)
                    if not status.fold:
                        record_training(status, recipe=run.folder.parent.name)
    outcome.result()


def _explain(error: WorkerGroupError) -> LiprayError:
    told = str(next(iter(error.worker_failures.values())))
    cause = cause_in(told) or told.partition("\n")[0]
    return LiprayError(
        f"training failed at every restart: {cause}\n"
        "Run it again to go on from the last checkpoint; LIPRAY_RAY_LOGS=1 shows the workers' output."
    )
