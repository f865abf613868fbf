"""Reading a split on Ray Data: actors that each load the model once, on a GPU or a core."""

import pickle
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa
import ray.data
import torch

from lipray.config.cluster import Cluster
from lipray.corpora.clip import Split
from lipray.errors import LiprayError
from lipray.evaluation.outcomes import Outcome
from lipray.evaluation.reading import Piece, divide, read_piece
from lipray.progress import progress_bar
from lipray.shards.dataset import Dataset
from lipray.stages.runtime import is_embedded, real_cores
from lipray.storage import storage_errors

if TYPE_CHECKING:
    from lipray.evaluation.candidate import Candidate
    from lipray.recognizer import Recognizer

CLIPS_PER_WORKER = 32  # fewer are read in less time than another worker takes to start
MAX_RETRIES = 3  # by default, Ray Data would repeat for ever a piece that crashes its worker


class Reader:
    def __init__(self, model: str, device: str, trusted: bool) -> None:
        self.model, self.device, self.trusted = model, device, trusted
        torch.set_num_threads(1)

    @cached_property
    def recognizer(self) -> "Recognizer":
        from lipray.recognizer import Recognizer

        return Recognizer.load(self.model, self.device, trust_code=self.trusted)

    def __call__(self, batch: pa.Table) -> pa.Table:
        result: list[Outcome] | LiprayError
        try:
            with storage_errors():
                result = read_piece(self.recognizer, pickle.loads(batch["piece"][0].as_py()))
        except LiprayError as error:  # raised on the driver, where Ray does not bury it in tracebacks
            result = error
        return pa.table({"result": [pickle.dumps(result)]})


def read_on_workers(
    candidate: "Candidate", dataset: Dataset, split: Split, cluster: Cluster
) -> list[Outcome]:
    """The outcome of each kept clip, in any order."""
    clips = dataset.count(split)
    if not clips:
        return []
    use_gpu, present = _hardware(cluster)
    useful = max(clips // CLIPS_PER_WORKER, 1)
    workers = min(present, useful)
    # A cluster may grow to meet the demand; one machine cannot.
    most = workers if is_embedded() else useful
    results = _queue(divide(dataset, split, workers)).map_batches(
        Reader,
        fn_constructor_args=(str(candidate.model), "cuda" if use_gpu else "cpu", candidate.trusted),
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=workers, max_size=most),
        num_cpus=1,
        num_gpus=int(use_gpu),
        max_task_retries=MAX_RETRIES,
    )
    outcomes: list[Outcome] = []
    with progress_bar(f"Evaluating {candidate.name}", clips) as show:
        for batch in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for result in map(pickle.loads, batch["result"].to_pylist()):
                if isinstance(result, LiprayError):
                    raise result
                outcomes += result
                show(len(outcomes), "")
    return outcomes


def _hardware(cluster: Cluster) -> tuple[bool, int]:
    """Whether to use GPUs, as training does, and for how many workers there is room now."""
    gpus = int(ray.cluster_resources().get("GPU", 0))
    use_gpu = gpus > 0 if cluster.train.gpu == "auto" else cluster.train.gpu
    if use_gpu and not gpus and is_embedded():
        raise LiprayError(
            "the cluster config has train.gpu: true, and this machine has no GPU; set it to auto"
        )
    return use_gpu, max(gpus if use_gpu else real_cores(), 1)


def _queue(pieces: list[Piece]) -> ray.data.Dataset:
    queue = ray.data.from_blocks([pa.table({"piece": [pickle.dumps(piece)]}) for piece in pieces])
    return queue
