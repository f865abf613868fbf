"""The HTTP API and its pages. It needs no running Ray."""

import asyncio
from base64 import b64encode
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Protocol

from fastapi import Depends, FastAPI, Form, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, HTMLResponse, JSONResponse, Response
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from jinja2 import Environment
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartParser

from lipray.config.cluster import ServeResources
from lipray.errors import LiprayError
from lipray.serving.guard import Guard
from lipray.serving.messages import ModelCard, Upload
from lipray.serving.metrics import count_answer, timed
from lipray.serving.problems import MEDIA_TYPE, Problem, problem, problem_of
from lipray.transcript import WRITERS, Result
from lipray.vision import Crop
from lipray.vision.preview import as_mp4

NO_FILE = "send the video itself in the multipart field `file`, as with curl -F file=@video.mp4"
WEB = Path(__file__).with_name("web")
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'"
}
MEDIA_TYPES = {"text": "text/plain", "srt": "application/x-subrip; charset=utf-8", "vtt": "text/vtt"}
RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}},
    "default": {"description": "RFC 9457 problem details", "model": Problem, "content": {MEDIA_TYPE: {}}},
}


class Backend(Protocol):
    async def card(self) -> ModelCard: ...

    async def predict(
        self, video: bytes, cropping: dict[str, Any], reading: dict[str, Any]
    ) -> tuple[Crop, Result]:
        """`cropping` has options of `Cropper.crop`, and `reading` those of `Recognizer.read`."""


def create_api(backend: Backend, settings: ServeResources, key: str | None) -> FastAPI:
    MultiPartParser.spool_max_size = 0  # never: by default, an upload past 1 MB goes to a temporary file
    api = FastAPI(title="lipray", version="1", docs_url=None, redoc_url=None)  # theirs load from a CDN
    api.add_middleware(Guard, settings, key)
    for kind in (LiprayError, RequestValidationError, HTTPException, Exception):
        api.add_exception_handler(kind, _explain)
    bearer = [Depends(HTTPBearer(auto_error=False))]  # for the OpenAPI document; it is Guard that checks

    @api.post("/v1/predict", response_model=Result, responses=RESPONSES, dependencies=bearer)
    async def predict(
        request: Request, form: Annotated[Upload, Form(media_type="multipart/form-data")]
    ) -> Any:
        """Read the lips in a video. A long one is answered in timed segments."""
        if request.query_params:
            raise LiprayError("options go in the form and not in the URL, as with curl -F format=srt")
        form.check(settings)
        cropping = {"face": form.face, "cropped": form.cropped}
        reading: dict[str, Any] = {"beam_width": form.beam_width, "n_best": form.n_best}
        reading |= {"boundary": form.span(), "guidance": form.guidance()}
        video = await form.file.read()
        await form.file.close()
        with timed("request"):
            crop, result = await backend.predict(video, cropping, reading)
        count_answer(result.model, result.uncertain)
        if form.format != "json":
            return Response(WRITERS[form.format](result), media_type=MEDIA_TYPES[form.format])
        answer = asdict(result)
        if form.mouth:
            answer["mouth"] = b64encode(await asyncio.to_thread(as_mp4, crop.pixels)).decode()
        return JSONResponse(answer)

    @api.get("/v1/model", dependencies=bearer)
    async def model() -> ModelCard:
        """The version that is being served, and what it can read."""
        return await backend.card()

    @api.get("/healthz")
    async def health() -> dict[str, str]:
        """Answers once the model is warm. It needs no key."""
        await backend.card()
        return {"status": "ok"}

    _add_pages(api)
    return api


def _add_pages(api: FastAPI) -> None:
    @api.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(WEB / "page.html", headers=PAGE_HEADERS)

    @api.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        template = Environment(autoescape=True).from_string((WEB / "docs.html").read_text("utf-8"))
        return HTMLResponse(template.render(api.openapi()), headers=PAGE_HEADERS)

    api.mount("/web", StaticFiles(directory=WEB))


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, LiprayError):
        return problem_of(error)
    if isinstance(error, HTTPException):
        return problem(error.status_code, error.detail)
    if isinstance(error, RequestValidationError):
        if any(each["loc"][1:2] in ((), ("file",)) for each in error.errors()):  # the rest may be its bytes
            return problem(422, NO_FILE)
        return problem(422, "; ".join(_mistake(each) for each in error.errors()[:3]))
    return problem(500, "the server failed through a fault of its own; its log has the traceback")


def _mistake(error: dict[str, Any]) -> str:
    field = str(error["loc"][1])[:40]
    if error["type"] == "extra_forbidden":
        return f"{field} is not an option; the options are {', '.join(Upload.model_fields)}"
    return f"{field}: {error['msg']}"
