"""Videos to upload, and the API in front of a Recognizer with no Ray between them."""

import asyncio
import io
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import uvicorn

from lipray.config.cluster import ServeResources
from lipray.corpora.drawn import write_video
from lipray.corpora.faces import talking_face
from lipray.serving.api import create_api
from lipray.serving.messages import ModelCard
from support.needs import program


@cache
def talking(text="cats love milk", speaker=0):
    """RGB frames of a drawn face."""
    return np.array(list(talking_face(text, speaker, np.random.default_rng(speaker))))


def nobody(frames):
    return np.full((frames, *talking().shape[1:]), 120, np.uint8)


def video(*footages):
    """The bytes of an MP4 of these frames, end to end."""
    with TemporaryDirectory() as folder:
        write_video(path := Path(folder, "video.mp4"), np.concatenate(footages or [talking()]))
        return path.read_bytes()


def ready_crop(frames=20, seed=0):
    """The bytes of a .npy crop of noise."""
    np.save(file := io.BytesIO(), np.random.default_rng(seed).integers(0, 256, (frames, 96, 96), np.uint8))
    return file.getvalue()


def post(client, content, **fields):
    return client.post("/v1/predict", files={"file": content}, data=fields)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def certificate(folder):
    """A self-signed one for 127.0.0.1, and its key."""
    paths = folder / "certificate.pem", folder / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=lipray -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *request.split(), "-out", paths[0], "-keyout", paths[1]]
    subprocess.run(command, check=True, capture_output=True)
    return paths


class InProcess:
    """Stands where the Ray deployments do. Requests wait while `open` is cleared."""

    def __init__(self, recognizer, settings):
        self.recognizer, self.settings = recognizer, settings
        self.entered = 0
        self.open = threading.Event()
        self.open.set()

    async def card(self):
        return ModelCard.of(self.recognizer, self.settings)

    async def predict(self, video, cropping, reading):
        self.entered += 1
        while not self.open.is_set():
            await asyncio.sleep(0.01)
        limit = self.settings.max_upload_seconds
        crop = self.recognizer.cropper.crop(io.BytesIO(video), split=True, max_seconds=limit, **cropping)
        return crop, self.recognizer.read(crop, **reading)


@contextmanager
def api_server(recognizer, key=None, **settings):
    """Yields the URL and the backend."""
    backend = InProcess(recognizer, ServeResources(**settings))
    server = uvicorn.Server(uvicorn.Config(create_api(backend, backend.settings, key), log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", backend
        finally:
            backend.open.set()
            server.should_exit = server.force_exit = True
            thread.join()
