import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from tensorboardX.proto.event_pb2 import Event

from lipray.decoding.best_path import best_path
from lipray.errors import LiprayError
from lipray.models.network import Network
from lipray.models.scoring import Scorer
from lipray.training.learner import Learner
from lipray.training.loop import train
from lipray.training.runs import Run
from lipray.training.team import Team
from support.scores import log_softmax
from support.training import (
    CALM,
    CPU,
    NO_DROPOUT,
    TINY,
    Killed,
    die_after,
    flash_dataset,
    flashes,
    on_workers,
    plan,
    train_each,
    trained,
)

EVERY_STEP = 1e-9


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return flash_dataset(tmp_path_factory.mktemp("dataset"))


@pytest.mark.parametrize("task", ["sentence", "word"])
@pytest.mark.parametrize("memory_gb", [1, 0], ids=["held", "streamed"])
def test_a_network_learns_and_keeps_its_best_epoch(dataset, tmp_path, task, memory_gb):
    job = plan(dataset, task, epochs=25, learning_rate=1e-2, memory_gb=memory_gb, augment=CALM)
    result, _ = trained(job, tmp_path)
    assert [epoch.epoch for epoch in result.history] == list(range(1, 26))
    assert result.best.val_error == 0 < result.history[0].val_error


@pytest.mark.parametrize("task", ["sentence", "word"])
def test_each_member_of_an_ensemble_learns_and_their_scores_are_averaged(dataset, tmp_path, task):
    job = plan(dataset, task, {"members": 2}, epochs=20, learning_rate=1e-2, augment=CALM)
    network = Network(job.model, task, len(job.labels))
    network.load_state_dict(trained(job, tmp_path)[1])
    crops = [flashes("ca", np.random.default_rng(1))]
    (together,) = Scorer(network, CPU, "fp32")(crops)
    members, network.peers = [network, *network.peers], torch.nn.ModuleList()
    first, second = (Scorer(member, CPU, "fp32")(crops)[0] for member in members)
    np.testing.assert_allclose(together, log_softmax((first + second) / 2), atol=1e-4)
    assert not np.allclose(first, second, atol=0.01)
    for scores in (first, second):
        assert (job.labels[scores.argmax()] if task == "word" else best_path(scores, job.labels)) == "ca"


@pytest.mark.parametrize("texts", [("да", "нет"), ("今天", "天气")])
def test_characters_of_any_script_are_tokens(tmp_path, texts):
    job = plan(flash_dataset(tmp_path / "dataset", texts), epochs=40, learning_rate=1e-2, augment=CALM)
    assert job.labels == ("", *sorted(set("".join(texts))))
    assert job.metric == ("cer" if "今天" in texts else "wer")
    assert trained(job, tmp_path)[0].best.val_error == 0


def test_a_killed_run_goes_on_from_its_checkpoint_to_the_same_weights(dataset, storage, tmp_path):
    job = plan(dataset, model=NO_DROPOUT, epochs=3, checkpoint_minutes=EVERY_STEP)
    with pytest.raises(Killed):
        trained(job, storage, report=die_after(4))
    steps = []
    resumed, weights = trained(job, storage, report=lambda status: steps.append(status.step))
    whole, expected = trained(job, tmp_path / "undisturbed")
    assert min(steps) == 8
    assert [epoch.val_loss for epoch in resumed.history] == [epoch.val_loss for epoch in whole.history]
    torch.testing.assert_close(weights, expected)


def test_a_changed_recipe_dataset_or_code_is_another_run(dataset, tmp_path, monkeypatch):
    job = plan(dataset)
    same = job.fingerprint()
    assert plan(dataset, checkpoint_minutes=7, memory_gb=9).fingerprint() == same
    others = [
        plan(dataset, epochs=3),
        plan(dataset, "word"),
        plan(dataset, memory_gb=0),
        plan(dataset, model={"activation": "prelu"}),
        plan(flash_dataset(tmp_path, each=9)),
    ]
    assert len({same, *(other.fingerprint() for other in others)}) == 6
    read = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"#" * (path.name == "layers.py"))
    assert job.fingerprint() != same


def test_a_misspelt_backend_is_named_before_any_worker_starts(dataset):
    with pytest.raises(LiprayError, match=r"cannot import the back-end support\.backends:Typo"):
        plan(dataset, model={"backend": {"kind": "support.backends:Typo"}}).fingerprint()


def test_a_run_finishes_on_a_drive_without_hard_links(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("os.link", Mock(side_effect=PermissionError))
    assert len(trained(plan(dataset), tmp_path)[0].history) == 2


def test_two_drivers_write_apart_and_the_first_result_stands(dataset, tmp_path):
    job = plan(dataset, checkpoint_minutes=EVERY_STEP)
    slow, quick = Run.open(tmp_path, "tiny", job), Run.open(tmp_path, "tiny", job)

    def overtake(status):
        if not quick.result():
            train(job, quick, CPU)

    train(job, slow, CPU, report=overtake)
    assert slow.own_folder != quick.own_folder
    assert slow.result().attempt == quick.attempt
    assert len(slow.result().history) == 2


def test_several_workers_train_as_one_does(dataset, tmp_path):
    """In shares of 4 and 3 clips; with a worker that has none; streaming uneven shards; and after a kill."""
    job = plan(dataset, model=NO_DROPOUT, batch_size=7, augment={"mixup": 0.4}, checkpoint_minutes=EVERY_STEP)
    idle = replace(job, train=job.train.model_copy(update={"batch_size": 2, "epochs": 1}))
    uneven = plan(flash_dataset(tmp_path / "uneven", clips_per_shard=29), memory_gb=0)
    resumed = plan(dataset, checkpoint_minutes=EVERY_STEP)
    with pytest.raises(Killed):
        trained(resumed, tmp_path / "two", report=die_after(4))
    two = [(each, Run.open(tmp_path / "two", "tiny", each)) for each in (job, idle, uneven, resumed)]
    one = [(each, Run.open(tmp_path / "one", "tiny", each)) for each in (job, idle)]
    first_epoch = two[3][1].furthest_checkpoint()[0].history[0]

    on_workers(2, tmp_path / "meeting", train_each, two)
    train_each(one)

    for (_, alone), (_, together) in zip(one, two, strict=False):
        for ours, theirs in zip(alone.result().history, together.result().history, strict=True):
            assert (theirs.loss, theirs.val_loss) == pytest.approx((ours.loss, ours.val_loss), rel=1e-3)
            assert theirs.val_error == ours.val_error
        weights = [run.best_weights(run.result()) for run in (alone, together)]
        torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
    assert two[2][1].result().step == uneven.steps
    assert two[3][1].result().history[0] == first_epoch


def test_clips_too_short_for_their_text_are_counted_and_left_out(tmp_path):
    cramped = ("aab", "train", np.zeros((3, 24, 24), np.uint8))
    job = plan(flash_dataset(tmp_path / "dataset", extra=[cramped, ("xyz", "val", cramped[2])]))
    assert (job.clips, job.too_short) == (32, 1)
    assert np.isfinite(trained(job, tmp_path)[0].best.val_loss)


def test_a_diverged_run_stops_with_its_cause_and_saves_nothing_broken(dataset, tmp_path):
    job = plan(dataset, learning_rate=1e30, clip_norm=None, checkpoint_minutes=EVERY_STEP)
    with pytest.raises(LiprayError, match=r"diverged\. Lower train\.learning_rate"):
        trained(job, tmp_path)
    run = Run.open(tmp_path, "tiny", job)
    assert run.result() is None
    assert all(tensor.isfinite().all() for tensor in run.furthest_checkpoint()[1].values())


def test_the_rate_warms_up_and_falls_along_a_cosine(dataset):
    rate = Learner(plan(dataset, epochs=25, warmup=0.2, learning_rate=1), Team(CPU)).learning_rate
    assert [rate(step) for step in (0, 9, 19, 60, 100)] == pytest.approx([0.05, 0.5, 1, 0.5, 0])


def test_training_does_not_spend_seconds_importing_the_compiler(tmp_path):
    script = (
        "import sys; from support.training import *; trained(plan(flash_dataset('data')), 'runs');"
        "sys.exit(', '.join(sys.modules.keys() & {'sympy', 'torch._dynamo'}) or 0)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_tensorboard_gets_every_epoch(dataset, tmp_path):
    result, _ = trained(plan(dataset), tmp_path)
    (log,) = tmp_path.rglob("events.out.tfevents.*")
    records, losses = log.read_bytes(), {}
    while records:  # length, its checksum, the event, its checksum
        size = int.from_bytes(records[:8], "little")
        event, records = Event.FromString(records[12 : 12 + size]), records[16 + size :]
        for value in event.summary.value:
            if value.tag == "loss":
                losses[event.step] = value.simple_value
    assert losses == pytest.approx({epoch.epoch: epoch.loss for epoch in result.history})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("task", ["sentence", "word"])
@pytest.mark.parametrize("kind", ["partially_dense", "released", "gru"])
def test_a_gpu_learns_resumes_and_scores_as_the_cpu_does(dataset, tmp_path, kind, task):
    gpu, model = torch.device("cuda"), {"backend": TINY["backend"] | {"kind": kind}}
    settings = {"learning_rate": 1e-2, "precision": "auto", "augment": CALM}
    job = plan(dataset, task, model, epochs=30, checkpoint_minutes=EVERY_STEP, **settings)
    with pytest.raises(Killed):
        trained(job, tmp_path, gpu, report=die_after(20))
    result, weights = trained(job, tmp_path, gpu)
    assert result.best.val_error == 0

    network = Network(job.model, task, len(job.labels))
    network.load_state_dict(weights)
    on_gpu, on_cpu, rng = Scorer(network, gpu, "fp32"), Scorer(network, CPU, "fp32"), np.random.default_rng(0)
    for _ in range(5):  # the last three replay a CUDA graph
        crops = [rng.integers(256, size=(frames, 24, 24), dtype=np.uint8) for frames in (9, 21)]
        for ours, expected in zip(on_gpu(crops), on_cpu(crops), strict=True):
            np.testing.assert_allclose(ours, expected, atol=0.05)
