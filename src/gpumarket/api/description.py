"""/openapi.json: what FastAPI gathers from the routes, with all that it cannot see in their signatures."""

from collections.abc import Iterator
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI
from pydantic import TypeAdapter

from gpumarket.api.access import is_guarded
from gpumarket.api.body_fields import FIELDS, Schema
from gpumarket.api.idempotency import MAX_KEY_LENGTH
from gpumarket.schema.events import AskJson, ResetJson
from gpumarket.web.bodies import LIMITS, ProblemJson

_SCHEMAS = "#/components/schemas/"
_NULL = {"type": "null"}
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
_ALSO_REQUIRED = {"RunJson": "image", "CapJson": "max_cards"}


def describe(app: FastAPI) -> None:
    """It is worked out when it is first asked for."""
    gather = app.openapi

    def openapi() -> Schema:
        return app.openapi_schema or _completed(gather())

    app.openapi = openapi  # type: ignore[method-assign]


def _completed(whole: Schema) -> Schema:
    components = whole["components"]
    schemas = components["schemas"]
    for name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(name, None)
    for shape in (ProblemJson, AskJson, ResetJson):
        schemas[shape.__name__] = TypeAdapter(shape).json_schema(ref_template=_SCHEMAS + "{model}")
        schemas[shape.__name__].pop("$defs", None)
    for schema in schemas.values():
        _narrow_answer(schema)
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


def _complete(operation: Schema, method: str, path: str) -> None:
    scopes = operation.setdefault("x-scopes", [])
    who = f"the scope {' or '.join(scopes)}" if scopes else "the owner's token"
    operation["description"] = f"{operation.get('description', '')}\n\nIt needs {who}."
    operation["security"] = [{"token": []}]
    parameters = [each for each in operation.get("parameters", ()) if each["name"] != "idempotency-key"]
    for parameter in parameters:  # An absent one is None in Python, but cannot be null in a URL.
        parameter["schema"].update(parameter["schema"].pop("anyOf", [{}])[0])
    operation["parameters"] = parameters + [_KEY] * (method == "post")
    if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
        _complete_body(body["schema"])
        operation["requestBody"]["required"] = "required" in body["schema"]
    answers = {status: each for status, each in operation["responses"].items() if status < "400"}
    problems = {
        str(n): {"$ref": f"#/components/responses/{HTTPStatus(n).name}"} for n in _statuses(method, path)
    }
    operation["responses"] = answers | problems
    if stream := answers.get("200", {}).get("content", {}).get("text/event-stream"):
        stream["x-events"] = {kind: {"$ref": _SCHEMAS + name} for kind, name in _EVENTS.items()}


def _statuses(method: str, path: str) -> Iterator[int]:
    applies = {
        404: "{" in path or path in ("/v1/token", "/v1/jobs"),
        408: method != "get",
        413: method != "get",
        422: method == "post",
        429: path == "/v1/events",
        503: method != "get" or path == "/v1/wallet",
    }
    return (status for status in _PROBLEMS if applies.get(status, True))


def _complete_body(body: Schema) -> None:
    if name := _ALSO_REQUIRED.get(body["title"]):
        body["required"] = [name]
    for name, plain in body["properties"].items():
        schema, about = FIELDS.get(f"{body['title']}.{name}") or FIELDS[name]
        lifts = _NULL in plain.get("anyOf", ())
        if lifts or not (name in LIMITS or name in body.get("required", ())):
            schema = {"anyOf": [*schema.get("anyOf", [schema]), _NULL]}
        body["properties"][name] = {**schema, "description": about + " Null means no limit." * lifts}


def _narrow_answer(shape: Schema) -> None:
    """Money and instants are known by their names."""
    if shape["title"] == "BidOrderJson":  # As it was placed.
        return _complete_body(shape)
    for name, field in shape.get("properties", {}).items():
        if name == "reliability":
            field["anyOf"] = [{"type": "number", "minimum": 0, "maximum": 1}, _NULL]
        more: dict[str, Any] = {}
        if "usd" in name.split("_"):
            more = {"pattern": r"^[0-9]+\.[0-9]{6}$"}
        elif name.split("_")[-1] == "at":
            more = {"format": "date-time"}
        field.get("anyOf", [field])[0].update(more)
    return None
