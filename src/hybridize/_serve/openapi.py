"""The OpenAPI description, made from the routes and their docstrings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from starlette.routing import Route

from hybridize._serve.inference_protocol import DATATYPES
from hybridize._version import __version__

_STRING, _OBJECT = {"type": "string"}, {"type": "object"}
_BYTES = {"schema": {"type": "string", "format": "binary"}}
_REFUSALS = {
    "400": "The request does not fit the model.",
    "404": "There is no such model.",
    "413": "The request is past a limit.",
    "503": "The queue is full.",
    "504": "The deadline passed.",
}


def _object(required: list[str], **properties: Any) -> dict[str, Any]:
    return {"type": "object", "required": required, "properties": properties}


def _array(items: Any) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _json(schema: Any) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}


_TENSOR = _object(
    ["name", "datatype", "shape"],
    name=_STRING,
    datatype={"enum": list(DATATYPES.values())},
    shape=_array({"type": "integer", "minimum": 0}),
    data=_array({}),
    parameters=_OBJECT,
)
_REQUEST = _object(
    ["inputs"],
    id=_STRING,
    parameters=_OBJECT,
    inputs=_array(_TENSOR),
    outputs=_array(_object(["name"], name=_STRING, parameters=_OBJECT)),
)
_REPLY = _object(["model_name", "outputs"], model_name=_STRING, id=_STRING, outputs=_array(_TENSOR))
_FORM = {"multipart/form-data": {"schema": _object([], data=_BYTES["schema"])}}
_TEXT = _json(_OBJECT) | {"text/event-stream": {"schema": _STRING}}
# The request's and the reply's content, by the route's name.
_CONTENT = {
    "infer": (_json(_REQUEST) | {"application/octet-stream": _BYTES}, _json(_REPLY)),
    "predict": (_json({}) | _FORM | {"application/octet-stream": _BYTES}, _json({})),
    "complete": (_json(_object(["model", "prompt"], model=_STRING)), _TEXT),
    "chat": (_json(_object(["model", "messages"], model=_STRING, messages=_array(_OBJECT))), _TEXT),
}


def _operation(route: Route, models: list[str], is_guarded: bool) -> dict[str, Any]:
    responses: dict[str, Any] = {"200": {"description": "Success."}}
    operation: dict[str, Any] = {"summary": route.endpoint.__doc__, "responses": responses}
    operation["parameters"] = [
        {"name": name, "in": "path", "required": True, "schema": _STRING | choices}
        for name in route.param_convertors
        for choices in [{"enum": models} if name == "model" else {}]
    ]
    if route.name in _CONTENT:
        request, responses["200"]["content"] = _CONTENT[route.name]
        operation["requestBody"] = {"required": True, "content": request}
        error = _json(
            _object(["error"], error=_OBJECT if route.path.startswith("/v1/") else _STRING)
        )
        responses |= {k: {"description": text, "content": error} for k, text in _REFUSALS.items()}
    return operation | ({"security": [{"token": []}]} if is_guarded else {})


def describe(
    routes: Sequence[Route], models: list[str], guarded: Sequence[Route]
) -> dict[str, Any]:
    paths = {
        route.path_format: {
            method.lower(): _operation(route, models, route in guarded)
            for method in sorted((route.methods or set()) - {"HEAD"})
        }
        for route in routes
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "hybridize", "version": __version__},
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }
