"""/openapi.json: what FastAPI gathers from the routes, with the token and the errors that all share."""

import json
from collections.abc import Iterator, Sequence
from http import HTTPStatus

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute
from pydantic import TypeAdapter
from starlette.routing import BaseRoute

from gpumarket.api.access import is_guarded
from gpumarket.api.checked_route import CheckedRoute
from gpumarket.api.idempotency import MAX_KEY_LENGTH
from gpumarket.schema.events import AskJson, ResetJson
from gpumarket.schema.fields import Json
from gpumarket.web.bodies import ProblemJson

_SCHEMAS = "#/components/schemas/"
_PROBLEMS = {
    400: "bad_input or ambiguous_id: the request is wrong, and `detail` says where.",
    401: "unauthorized, or revoked.",
    403: "forbidden: the token lacks the scope, or gave a field that is the owner's.",
    404: "not_found: there is no such thing, or it is another token's.",
    408: "request_timeout: the body was too slow.",
    409: "The request was fine, but could not be done. `code` says why, such as no_match or over_budget.",
    413: "too_large: a body may have 4 MiB.",
    422: "idempotency_mismatch: the key was used for another request.",
    429: "too_many_requests: too many streams are open.",
    503: "hub_unreachable.",
    507: "storage: the disk is full, and nothing was changed.",
}
_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "With the same key again it is done once. Each token has keys of its own, on each route.",
    "schema": {"type": "string", "minLength": 1, "maxLength": MAX_KEY_LENGTH},
}
_EVENTS = {"ask": "AskJson", "bid": "BidJson", "lease": "LeaseJson", "job": "JobJson", "reset": "ResetJson"}


def describe(app: FastAPI, included: Sequence[BaseRoute]) -> None:
    """It is worked out when it is first asked for."""

    def gather() -> Json:
        checked = [route.described() for route in included if isinstance(route, CheckedRoute)]
        others = [route for route in app.routes if type(route) is APIRoute]
        return get_openapi(title=app.title, version=app.version, routes=checked + others)

    def openapi() -> Json:
        app.openapi_schema = app.openapi_schema or _completed(_with_whole_numbers(gather()))
        return app.openapi_schema

    app.openapi = openapi  # type: ignore[method-assign]


def _with_whole_numbers(whole: Json) -> Json:
    """FastAPI makes every bound a float, which a generated client would then send for an integer."""
    return dict(json.loads(json.dumps(whole), parse_float=lambda text: json.loads(text.removesuffix(".0"))))


def _completed(whole: Json) -> Json:
    components = whole["components"]
    schemas = components["schemas"]
    for name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(name, None)
    for shape in (ProblemJson, AskJson, ResetJson):
        schemas[shape.__name__] = TypeAdapter(shape).json_schema(ref_template=_SCHEMAS + "{model}")
        schemas[shape.__name__].pop("$defs", None)
    components["securitySchemes"] = {
        "token": {
            "type": "http",
            "scheme": "bearer",
            "description": "From api.json, or `gpumarket token create`.",
        }
    }
    components["responses"] = {
        HTTPStatus(status).name: {
            "description": about,
            "content": {"application/problem+json": {"schema": {"$ref": f"{_SCHEMAS}ProblemJson"}}},
        }
        for status, about in _PROBLEMS.items()
    }
    for path, operations in whole["paths"].items():
        for method, operation in operations.items():
            if is_guarded(path):
                _complete(operation, method, path)
    return whole


def _complete(operation: Json, method: str, path: str) -> None:
    scopes = operation.setdefault("x-scopes", [])
    who = f"the scope {' or '.join(scopes)}" if scopes else "the owner's token"
    operation["description"] = f"{operation.get('description', '')}\n\nIt needs {who}."
    operation["security"] = [{"token": []}]
    parameters = [each for each in operation.get("parameters", ()) if each["name"] != "idempotency-key"]
    for parameter in parameters:  # An absent one is None in Python, but cannot be null in a URL.
        parameter["schema"].update(parameter["schema"].pop("anyOf", [{}])[0])
    operation["parameters"] = parameters + [_KEY] * (method == "post")
    if (method, path) == ("post", "/v1/jobs"):  # It needs one of two fields, image or resume.
        operation["requestBody"]["required"] = True
    answers = {status: each for status, each in operation["responses"].items() if status < "400"}
    problems = {
        str(n): {"$ref": f"#/components/responses/{HTTPStatus(n).name}"} for n in _statuses(method, path)
    }
    operation["responses"] = answers | problems
    if stream := answers.get("200", {}).get("content", {}).get("text/event-stream"):
        stream["x-events"] = {kind: {"$ref": _SCHEMAS + name} for kind, name in _EVENTS.items()}


def _statuses(method: str, path: str) -> Iterator[int]:
    applies = {
        404: "{" in path or path in ("/v1/token", "/v1/jobs", "/v1/leases", "/v1/bids", "/v1/caches"),
        408: method != "get",
        413: method != "get",
        422: method == "post",
        429: path == "/v1/events",
        503: method != "get" or path == "/v1/wallet",
    }
    return (status for status in _PROBLEMS if applies.get(status, True))
