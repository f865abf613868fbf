"""The HTTP API over real sockets, without Ray."""

import asyncio
import io
import json
import re
import socket
import tempfile
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict

import av
import httpx
import pytest
from fastapi import FastAPI

from lipray import Recognizer
from lipray.config.cluster import ServeResources
from lipray.config.crop import Limits
from lipray.serving import guard
from lipray.serving.api import NO_FILE, create_api
from support.bundles import untrained_bundle
from support.needs import shared_data
from support.serving import InProcess, api_server, eventually, post, ready_crop, video

FORM = {"Content-Type": "multipart/form-data; boundary=b"}
FORM_START = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'


@pytest.fixture(scope="module")
def reader():
    return Recognizer(untrained_bundle(), "v1")


@contextmanager
def connected(reader, key=None, **settings):
    with (
        api_server(reader, key, **settings) as (url, backend),
        httpx.Client(base_url=url, timeout=60) as client,
    ):
        client.backend = backend
        yield client


@pytest.fixture(scope="module")
def client(reader):
    with connected(reader) as client:
        yield client


def detail(response, status):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()["detail"]


def test_the_answer_is_that_of_predict(client, reader):
    expected = json.dumps(asdict(reader.predict(io.BytesIO(video()))))
    assert post(client, video()).json() == json.loads(expected)


@pytest.mark.parametrize(
    "guidance",
    [
        {"phrases": "\ufeffSet it\r\nbin it\r\n"},
        {"phrases": ["set it", "bin it"]},
        {"grammar": "#JSGF V1.0; grammar g; public <s> = (set | bin) it;"},
    ],
)
def test_a_request_guides_its_own_search(client, guidance):
    answer = post(client, ready_crop(), **guidance).json()
    assert {answer["text"], answer["alternatives"][0]["text"]} == {"set it", "bin it"}
    assert post(client, ready_crop()).json()["text"] not in ("set it", "bin it")


def test_phrases_may_come_as_a_file(client):
    answer = client.post("/v1/predict", files={"file": ready_crop(), "phrases": b"\xef\xbb\xbfset it\r\n"})
    assert answer.json()["text"] == "set it"


def test_a_list_in_another_encoding_gets_the_remedy(client):
    answer = client.post("/v1/predict", files={"file": ready_crop(), "phrases": "set it".encode("utf-16")})
    assert "Save it as UTF-8" in detail(answer, 422)


@pytest.mark.parametrize("word", ["set", "bin"])
def test_a_boost_decides_between_phrases(client, word):
    assert post(client, ready_crop(), phrases=["set", "bin"], boost=f"{word}:50").json()["text"] == word


def test_subtitles_and_text(client):
    text, srt, vtt = (
        post(client, ready_crop(), phrases="set it", format=form) for form in ("text", "srt", "vtt")
    )
    assert text.text == "set it (uncertain)\n"
    assert re.fullmatch(r"1\n00:00:00,\d{3} --> 00:00:00,\d{3}\nset it \(uncertain\)\n\n", srt.text)
    assert vtt.text.startswith("WEBVTT\n\n00:00:00.")
    assert vtt.headers["content-type"] == "text/vtt; charset=utf-8"


def test_the_mouth_comes_back_as_a_video(client):
    with av.open(io.BytesIO(b64decode(post(client, ready_crop(17), mouth=True).json()["mouth"]))) as mouth:
        assert [frame.width for frame in mouth.decode(video=0)] == [96] * 17


def test_a_word_model_gives_top_k_and_may_need_a_boundary():
    reader = Recognizer(untrained_bundle("word", tuple("abcdef"), boundaries=True), "v1")
    with connected(reader) as client:
        assert client.get("/v1/model").json()["needs_boundary"]
        assert "boundary" in detail(post(client, ready_crop()), 422)
        answer = post(client, ready_crop(), boundary="0.2, 0.4", n_best=3).json()
    expected = reader.predict(io.BytesIO(ready_crop()), boundary=(0.2, 0.4))
    assert (answer["text"], answer["confidence"]) == (expected.text, expected.confidence)
    assert len(answer["alternatives"]) == 2


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"beam_width": 513}, "beam_width is past the limit of 512"),
        ({"n_best": 0}, "n_best"),
        ({"face": "tallest"}, "face"),
        ({"format": "doc"}, "srt"),
        ({"boundary": "soon"}, "boundary"),
        ({"boost": "set:loud"}, "set:loud"),
        ({"boost": "set:nan"}, "choose a value"),
        ({"grammar": "/etc/hostname"}, "grammar"),
        ({"grammar": "a" * 100_001}, "past the limit of 100,000"),
        ({"phrases": "naïve"}, "ï"),
        ({"phrases": "set it\n\nnaïve"}, "phrases line 3"),
        ({"url": "video.mp4"}, "url is not an option"),
    ],
)
def test_a_bad_option_is_named(client, fields, cause):
    assert cause in detail(post(client, ready_crop(), **fields), 422)


def test_a_video_sent_as_the_whole_body_is_not_quoted_back(client):
    as_curl_sends_it = {"Content-Type": "application/x-www-form-urlencoded"}
    assert detail(client.post("/v1/predict", content=video(), headers=as_curl_sends_it), 422) == NO_FILE


def test_too_large_a_frame_names_the_servers_setting():
    with connected(Recognizer(untrained_bundle(), "v1", limits=Limits(max_frame_side=16))) as client:
        assert "raise serve.max_frame_side" in detail(post(client, video()), 413)


def test_a_path_is_never_opened(client, tmp_path):
    (tmp_path / "there.mp4").write_bytes(video())
    path = str(tmp_path / "there.mp4")
    assert "file=@" in detail(client.post("/v1/predict", data={"file": path}), 422)
    assert "file=@" in detail(client.post("/v1/predict", json={"file": path}), 422)
    assert "empty" in detail(post(client, (path, b"")), 422)


def test_other_mistakes_are_problems_too(client):
    assert detail(client.get("/nowhere"), 404)
    assert detail(client.get("/v1/predict"), 405)
    assert detail(client.request("GET", "/healthz", content=b"body"), 405)
    assert detail(client.post("/v1/predict", content=b"scraps", headers=FORM), 400)
    assert "form" in detail(client.post("/v1/predict?format=srt", files={"file": ready_crop()}), 422)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("audio_only.m4a", "only audio"),
        ("empty.mp4", "empty"),
        ("no_face.mp4", "no face"),
        ("not_video.mp4", "not a video"),
        ("playlist.mp4", "playlist"),
        ("truncated.mp4", "truncated"),
    ],
)
def test_each_file_to_refuse_gets_its_cause(client, name, cause):
    content = (shared_data("videos-as-saved") / f"refuse_{name}").read_bytes()
    assert cause in detail(post(client, content), 422)


def test_a_large_upload_goes_to_no_temporary_file(client, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", None)
    assert post(client, ready_crop(130)).status_code == 200


def test_the_size_limit_holds_whatever_the_headers_claim(reader):
    with connected(reader, max_upload_mb=0.5) as client:
        assert "0.5 MB" in detail(post(client, bytes(600_000)), 413)
        unstated = iter([FORM_START, *[bytes(100_000)] * 6])
        assert "0.5 MB" in detail(client.post("/v1/predict", content=unstated, headers=FORM), 413)
        assert client.backend.entered == 0


@contextmanager
def begun_upload(client, length):
    with socket.create_connection((client.base_url.host, client.base_url.port), timeout=30) as connection:
        connection.sendall(
            b"POST /v1/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % length
        )
        yield connection


def test_a_stated_size_is_refused_before_the_body_is_sent(client):
    with begun_upload(client, 200_000_001) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_stalled_upload_loses_its_slot(reader, monkeypatch):
    monkeypatch.setattr(guard, "STALL_SECONDS", 0.5)
    with connected(reader, max_requests=1) as client, begun_upload(client, 100) as connection:
        assert connection.recv(12) == b"HTTP/1.1 408"
        assert post(client, ready_crop()).status_code == 200


def test_overload_is_refused_and_not_queued(reader):
    with connected(reader, max_requests=2) as client, ThreadPoolExecutor() as threads:
        client.backend.open.clear()
        held = [threads.submit(post, client, ready_crop()) for _ in range(2)]
        eventually(lambda: client.backend.entered == 2)
        refused = post(client, ready_crop())
        assert "busy" in detail(refused, 429)
        assert refused.headers["Retry-After"] == "1"
        assert client.get("/healthz").status_code == 200
        client.backend.open.set()
        assert [each.result().status_code for each in held] == [200, 200]


def test_large_uploads_leave_room_for_small_ones(reader):
    large = bytes(guard.SHORT_UPLOAD_BYTES + 1)
    with connected(reader, max_long_requests=1) as client, ThreadPoolExecutor() as threads:
        client.backend.open.clear()
        threads.submit(post, client, large)
        eventually(lambda: client.backend.entered == 1)
        assert "large uploads" in detail(post(client, large), 429)
        small = threads.submit(post, client, ready_crop())
        eventually(lambda: client.backend.entered == 2)
        client.backend.open.set()
        assert small.result().status_code == 200


def test_every_request_has_a_deadline(reader):
    with connected(reader, deadline_seconds=0.3) as client:
        client.backend.open.clear()
        assert "0.3 s" in detail(post(client, ready_crop()), 504)


def test_the_key_guards_the_model_but_not_the_page(reader):
    with connected(reader, key="sesame") as client:
        for wrong in ({}, {"Authorization": "Bearer sesam"}, {"Authorization": b"Bearer \xe9"}):
            assert "API key" in detail(client.get("/v1/model", headers=wrong), 401)
            assert detail(client.post("/v1/predict", files={"file": ready_crop()}, headers=wrong), 401)
        assert [client.get(path).status_code for path in ("/", "/healthz", "/docs")] == [200] * 3
        client.headers["Authorization"] = "Bearer sesame"
        assert post(client, ready_crop()).status_code == 200


def test_the_key_guards_the_model_under_a_route_prefix_too(reader):
    site, settings = FastAPI(), ServeResources()
    site.mount("/lips", create_api(InProcess(reader, settings), settings, "sesame"))
    client = httpx.AsyncClient(transport=httpx.ASGITransport(site), base_url="http://localhost/lips")
    assert [asyncio.run(client.get(path)).status_code for path in ("v1/model", "healthz")] == [401, 200]


@pytest.mark.parametrize("header", [{"Host": "site.example"}, {"Origin": "https://site.example"}])
def test_without_a_key_other_sites_are_turned_away(client, header):
    assert "localhost" in detail(client.get("/v1/model", headers=header), 403)


def test_the_docs_name_every_field_and_no_other_host(client):
    page = client.get("/docs").text
    assert all(f"<code>{field}</code>" in page for field in ("beam_width", "segments", "detail"))
    assert "//" not in page
