"""One real server on Ray Serve, over TLS and with a key, shared by these tests."""

import asyncio
import io
import json
import os
import socket
import ssl
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from unittest.mock import AsyncMock, Mock

import httpx
import numpy as np
import psutil
import pytest
import ray
import torch
from ray import serve

from lipray import LiprayError, Recognizer
from lipray.bundles.registry import Registry
from lipray.config.cluster import Cluster, ServeResources
from lipray.serving import network
from lipray.serving.application import Service, application, start
from lipray.serving.dispatch import BULKY_BYTES, Dispatcher
from lipray.serving.network import Network, Pass, score_together
from lipray.serving.server import serving
from support.bundles import untrained_bundle
from support.processes import command_of, descendants
from support.serving import certificate, eventually, nobody, post, ready_crop, talking, video

SETTINGS = {
    "max_upload_seconds": 60,
    "cropping": {"cpus": 1, "max_replicas": 1},
    "network": {"max_replicas": 1},
}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    registry = Registry.of(tmp_path_factory.mktemp("storage"), "tiny")
    for seed in range(3):
        registry.promote_if_first(registry.add(untrained_bundle(seed=seed)))
    return registry


@pytest.fixture(scope="module")
def readers(registry):
    return {f"tiny/{version}": Recognizer.load(registry.folder / version) for version in ("v1", "v2")}


@pytest.fixture(scope="module")
def client(ray_cluster, registry, tmp_path_factory):
    tls = certificate(tmp_path_factory.mktemp("tls"))
    trust, key = ssl.create_default_context(cafile=tls[0]), {"Authorization": "Bearer sesame"}
    with pytest.MonkeyPatch.context() as patch, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        patch.setenv("grpc_proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")  # uploads must not go there
        patch.setenv("LIPRAY_API_KEY", "sesame")
        with (
            serving(registry.folder, Cluster(serve=SETTINGS), port=0, tls=tls) as url,
            httpx.Client(base_url=url, verify=trust, headers=key, timeout=120) as client,
        ):
            yield client
    eventually(lambda: not replicas("") and not decoders())


def replicas(deployment):
    return [each for each in descendants("ServeReplica") if deployment in command_of(each)]


def decoders():
    return [child for replica in replicas("Cropping") for child in descendants("", replica)]


def assert_right(response, readers, content):
    """By the version that says it answered."""
    assert response.status_code == 200, response.text
    answer = response.json()
    expected = readers[answer["model"]].predict(io.BytesIO(content))
    assert answer["text"] == expected.text
    assert np.log(answer["confidence"]) == pytest.approx(np.log(expected.confidence), rel=0.01)


@contextmanager
def under_load(client, readers):
    """Yields the versions that have answered. Afterwards, every answer is checked."""
    stop, versions = threading.Event(), set()

    def ask(content):
        responses = []
        while not stop.wait(0.2):
            responses.append(post(client, content))
            versions.add(responses[-1].json().get("model"))
        return responses

    contents = [ready_crop(10), ready_crop(15), video()]
    with ThreadPoolExecutor() as threads:
        asking = [threads.submit(ask, content) for content in contents]
        try:
            eventually(lambda: versions)
            yield versions
        finally:
            stop.set()
    for content, responses in zip(contents, asking, strict=True):
        for response in {response.text: response for response in responses.result()}.values():
            assert_right(response, readers, content)


def test_it_answers_as_predict_does(client, readers):
    expected = asdict(readers["tiny/v1"].predict(io.BytesIO(video())))
    answer = post(client, video()).json()
    assert answer.keys() == expected.keys()
    assert answer["face"] == expected["face"]
    assert_right(post(client, video()), readers, video())
    assert client.get("/v1/model", headers={"Authorization": ""}).status_code == 401


def test_replicas_listen_on_loopback_only(client):
    sockets = [each for replica in replicas("") for each in replica.net_connections()]
    addresses = {each.laddr.ip.removeprefix("::ffff:") for each in sockets if each.status == "LISTEN"}
    assert addresses == {"127.0.0.1"}


def test_answers_in_a_crowd_equal_lone_ones_and_bad_requests_fail_alone(client, readers):
    contents = [ready_crop(5 + 3 * seed, seed) for seed in range(12)]
    with ThreadPoolExecutor(24) as threads:
        pairs = [
            (threads.submit(post, client, content), threads.submit(post, client, content, grammar="nonsense"))
            for content in contents
        ]
    for content, (good, bad) in zip(contents, pairs, strict=True):
        assert_right(good.result(), readers, content)
        assert bad.result().status_code == 422


def test_a_batch_goes_through_once_and_survives_a_bad_member(readers, monkeypatch):
    first, second = readers.values()
    crop, sizes, score = np.load(io.BytesIO(ready_crop())), [], first.scorer
    monkeypatch.setattr(first, "scorer", lambda crops, spans: sizes.append(len(crops)) or score(crops, spans))
    score_together([Pass(first, crop, None, 0)] * 3)
    assert sizes == [3]
    good, bad = score_together([Pass(first, crop, None, 0), Pass(first, crop[:0], None, 0)])
    assert isinstance(bad, LiprayError)
    ours, theirs = score_together([Pass(first, crop, None, 0), Pass(second, crop, None, 0)])
    assert np.array_equal(good, ours)
    assert np.array_equal(theirs, second.log_probs([crop])[0])


def test_a_long_video_comes_in_segments_and_holds_up_no_short_one(client):
    long = video(*[talking(), nobody(50)] * 5)
    with ThreadPoolExecutor() as threads:
        warm = decoders()
        waiting = threads.submit(post, client, long, phrases="cats love milk")
        eventually(lambda: len(decoders()) > len(warm))
        (busy,) = set(decoders()) - set(warm)
        busy.suspend()  # as if it had minutes of work ahead
        try:
            assert post(client, video()).status_code == 200
            assert not waiting.done()
        finally:
            busy.resume()
    starts = [segment["start"] for segment in waiting.result().json()["segments"]]
    assert starts == pytest.approx([n * (len(talking()) + 50) / 25 for n in range(5)], abs=0.1)


def test_the_largest_uploads_are_cropped_in_turn_and_hold_up_no_other():
    under_way, seen = [], []

    async def crop(version, video, options, long):
        under_way.append(len(video))
        await asyncio.sleep(0.01)
        seen.append(list(under_way))
        under_way.remove(len(video))

    async def ask():
        handles = Mock(crop=Mock(remote=crop)), Mock(read=AsyncMock())
        dispatcher = Dispatcher("tiny", "v1", *handles, ServeResources())
        await asyncio.gather(*(dispatcher.predict(bytes(size), {}, {}) for size in (bulky, bulky, 10**7)))

    bulky = BULKY_BYTES + 1
    asyncio.run(ask())
    assert seen[0] == [bulky, 10**7]
    assert seen[-1] == [bulky]


def test_a_video_past_the_limit_is_refused(client):
    response = post(client, ready_crop(61 * 25))
    assert (response.status_code, response.json()["reason"]) == (413, "too_long")


def test_an_upload_leaves_no_residue(client, registry):
    def written():
        return sum(each.io_counters().write_bytes for each in [psutil.Process(), *replicas(""), *decoders()])

    secret, before = b"private-" + os.urandom(8).hex().encode(), written()
    content = ready_crop(1)[: -96 * 96] + secret * 500_000  # 12 MB, of which one frame is read
    assert post(client, (secret.decode(), content)).status_code == 200
    assert post(client, content, grammar=secret.decode()).status_code == 422
    assert post(client, secret * 1000).status_code == 422
    assert written() - before < 1e6
    session = Path(ray._private.worker._global_node.get_session_dir_path())
    files = [path for folder in (session, Path(registry.folder.path)) for path in folder.rglob("*")]
    assert not [path for path in files if path.is_file() and secret in path.read_bytes()]


def test_a_promotion_and_a_rollback_under_load_fail_no_request(client, registry, readers):
    with under_load(client, readers) as versions:
        for version in ("v2", "v1"):
            versions.clear()
            registry.promote(version)
            eventually(lambda version=version: client.get("/v1/model").json()["version"] == version)
            eventually(lambda version=version: f"tiny/{version}" in versions)


def test_killed_replicas_come_back_on_the_old_version_when_the_promoted_one_is_bad(
    client, registry, readers, capsys
):
    (registry.folder / "v3" / "weights.safetensors").write_bytes(b"damaged")
    with under_load(client, readers) as versions:
        (registry.folder / "promoted.json").write_text(json.dumps({"version": "v3"}))
        eventually(lambda: "fails its checksum" in capsys.readouterr().err)
        killed = replicas("")
        assert len(killed) == 2
        for replica in killed:
            replica.kill()
        assert post(client, video()).json()["model"] == "tiny/v1"
    registry.promote("v1")
    assert versions == {"tiny/v1"}
    assert len(set(replicas("")) - set(killed)) == 2


def test_a_killed_decoder_costs_no_request(client, readers):
    for decoder in decoders():
        decoder.kill()
    assert_right(post(client, video()), readers, video())


def test_a_model_that_a_node_cannot_see_gets_the_remedy(tmp_path, monkeypatch):
    with pytest.raises(LiprayError, match="shared mount"):
        application(Service(model=str(tmp_path / "elsewhere")))

    monkeypatch.setattr(network, "listen_on_node_address", lambda: None)
    with pytest.raises(LiprayError) as failure:
        Network(str(tmp_path), str(tmp_path / "v1"), ServeResources(), torch.get_num_threads(), False)
    # Serve keeps a constructor's traceback in the deployment's status, and raises without it.
    deployments = {"Network": Mock(message="".join(traceback.format_exception(failure.value)))}
    monkeypatch.setattr(serve, "status", lambda: Mock(applications={"a": Mock(deployments=deployments)}))
    monkeypatch.setattr(serve, "run", Mock(side_effect=RuntimeError("Failed to update the deployments")))
    with pytest.raises(LiprayError, match=r"^a worker node cannot see .*v1; .* shared mount$"):
        start(None, "a", None)


def test_mistakes_are_named_before_anything_starts(registry, tmp_path, monkeypatch):
    monkeypatch.delenv("LIPRAY_API_KEY", raising=False)
    monkeypatch.setattr(serve, "run", None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for model, options, cause in [
            (registry.folder, {"host": "0.0.0.0", "port": 0}, "LIPRAY_API_KEY"),
            (registry.folder, {"port": taken.getsockname()[1]}, "--port"),
            (registry.folder, {"tls": (tmp_path / "a.pem", tmp_path / "b.pem")}, "a.pem"),
            (tmp_path, {}, "no model"),
        ]:
            with pytest.raises(LiprayError, match=cause), serving(model, **options):
                pass
