"""Reading requests and writing answers, with exact numbers and errors as RFC 9457 problems."""

import math
from collections.abc import Mapping
from http import HTTPStatus

import trio
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from typing_extensions import TypedDict

from gpumarket.records.errors import BadInput, CannotDo, TryLater, within
from gpumarket.records.jsontext import MAX_VALUES, decode_text, dump_json, load_json

MAX_BODY_BYTES = 4 * 2**20


_READ = "gpumarket.body"
_BODY_WITHIN_S = 30
_STATUS_OF_CODE = {
    "forbidden": 403,
    "not_found": 404,
    "too_large": 413,
    "idempotency_mismatch": 422,
    "hub_unreachable": 503,
    "storage": 507,
}


class ProblemJson(TypedDict):
    type: str
    title: str
    status: int
    code: str
    detail: str


async def read_json(request: Request, max_bytes: int, max_values: int = MAX_VALUES) -> object:
    """No body at all is an empty object."""
    if _READ in request.scope:
        return request.scope[_READ]
    data = bytearray()
    with trio.move_on_after(_BODY_WITHIN_S) as patience:
        async for chunk in request.stream():
            data += chunk
            if len(data) > max_bytes:
                raise BadInput(f"a body may have {max_bytes} bytes.", "too_large")
    if patience.cancelled_caught:
        raise HTTPException(408, f"the body did not arrive within {_BODY_WITHIN_S} s.")
    with within("the body"):
        return request.scope.setdefault(
            _READ, load_json(decode_text(bytes(data)), max_values=max_values) if data else {}
        )


def answer(value: object, status: int = 200) -> Response:
    return Response(dump_json(value), status, media_type="application/json")


def problem(
    status: int, code: str, detail: str, headers: Mapping[str, str] | None = None, **more: object
) -> Response:
    title = HTTPStatus(status).phrase
    body: ProblemJson = {
        "type": "about:blank",
        "title": title,
        "status": status,
        "code": code,
        "detail": detail,
    }
    return Response(dump_json({**body, **more}, ascii_only=True), status, headers, "application/problem+json")


def answer_errors_as_problems(app: FastAPI, daemon: str = "node") -> None:
    async def explain(_: Request, error: Exception) -> Response:
        match error:
            case TryLater():
                return problem(429, error.code, str(error), {"retry-after": str(math.ceil(error.after_s))})
            case BadInput() | CannotDo():
                status = _STATUS_OF_CODE.get(error.code, 400 if isinstance(error, BadInput) else 409)
                return problem(status, error.code, str(error))
            case ClientDisconnect():
                return problem(408, "request_timeout", "the caller hung up.")
            case HTTPException():
                code = HTTPStatus(error.status_code).phrase.lower().replace(" ", "_")
                return problem(error.status_code, code, error.detail, error.headers)
            case RequestValidationError():
                first = error.errors()[0]
                return problem(400, "bad_input", f"{first['loc'][-1]}: {first['msg']}.")
        return problem(
            500, "internal", f"the {daemon} failed with {type(error).__name__}. Its {daemon}.log has more."
        )

    for kind in (BadInput, CannotDo, HTTPException, RequestValidationError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, explain)
