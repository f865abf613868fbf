"""Errors as RFC 9457 problem details."""

from http import HTTPStatus

from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict

from lipray.errors import LiprayError, Reason, VideoError
from lipray.serving.metrics import count_error

MEDIA_TYPE = "application/problem+json"
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "5"}}


class Problem(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    """The cause and the remedy."""
    reason: Reason | None = None
    """Why the video gave no crop, if that is what went wrong."""


class Refusal(LiprayError):
    """A request that is turned away for something other than its content."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


def problem(status: int, detail: str, reason: Reason | None = None) -> JSONResponse:
    """Every error is answered here, in the API or in Serve's proxy, so this is where it is counted."""
    count_error(status, reason or "")
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, reason=reason)
    return JSONResponse(body.model_dump(exclude_none=True), status, HEADERS.get(status), MEDIA_TYPE)


def problem_of(error: LiprayError) -> JSONResponse:
    if isinstance(error, VideoError):
        status = 413 if error.reason in (Reason.TOO_LARGE, Reason.TOO_LONG) else 422
        detail = str(error).replace("limits.max_frame_side", "serve.max_frame_side")  # a server has its own
        return problem(status, detail, error.reason)
    return problem(error.status if isinstance(error, Refusal) else 422, str(error))
