"""Describes one model's server in OpenAPI 3.1."""

from typing import Any

import msgspec

from lingtext.core.settings import Task
from lingtext.core.version import __version__
from lingtext.inference.classifier import Classifier
from lingtext.serving.bodies import ExplainBody, PredictBody, columns_of

Schema = dict[str, Any]

_NUMBER, _INTEGER, _STRING = {"type": "number"}, {"type": "integer"}, {"type": "string"}
_REFUSALS = {
    "403": "The Host header is not one of the server's names.",
    "408": "The body arrived too slowly.",
    "413": "The request is past a limit. /model lists them.",
    "422": "The body is malformed.",
    "503": "The server is overloaded.",
}


def openapi(model: Classifier, needs_token: bool) -> Schema:
    bodies, schemas = msgspec.json.schema_components(
        [PredictBody, ExplainBody], ref_template="#/components/schemas/{name}"
    )
    columns = columns_of(model)
    example = {"rows": [dict.fromkeys(columns, "")]} if model.data_columns else {"texts": ["What a lovely day!"]}
    prediction = _prediction(model)
    explanation = prediction | {
        "explained_label": {"type": ["string", "null"]},
        "text": _STRING,
        "probability": {"type": ["number", "null"]},
        **dict.fromkeys(["score", "baseline", "beyond_words"], _NUMBER),
        "words": _array(_object(word=_STRING, contribution=_NUMBER)),
        "breaks": _array(_INTEGER),
        "features": _array(_object(block=_STRING, name=_STRING, value=_NUMBER, contribution=_NUMBER)),
        "spans": _array(_object(start=_INTEGER, end=_INTEGER, text=_STRING, contribution=_NUMBER)),
        "reasons": _array(_object(meaning=_STRING, contribution=_NUMBER)),
        "parts": {"type": "object", "additionalProperties": _array(_INTEGER)},
        "has_typical": {"type": "boolean"},
        "remark": _STRING,
        "others": _array({"type": "object", "description": "The same, for each further label that is given."}),
    }
    refused = {"401": "The token is missing or wrong."} if needs_token else {}

    def operation(name: str, summary: str, content: Schema, refusals: dict[str, str]) -> Schema:
        responses = {
            status: {"description": cause, "content": _json(_object(error=_STRING))}
            for status, cause in refusals.items()
        }
        responses = {"200": {"description": "Success.", "content": content}} | responses
        security: list[Schema] = [{"token": []}] if "401" in refusals else []
        return {"operationId": name, "summary": summary, "security": security, "responses": responses}

    def post(name: str, summary: str, body: Schema, line: Schema) -> Schema:
        found = operation(name, summary, _json(_object(predictions=_array(_object(**line)))), refused | _REFUSALS)
        return {"post": found | {"requestBody": {"required": True, "content": _json(body, example=example)}}}

    def get(name: str, summary: str, content: Schema, refusals: dict[str, str]) -> Schema:
        return {"get": operation(name, summary, content, refusals)}

    return {
        "openapi": "3.1.0",
        "info": {"title": "lingtext", "version": __version__},
        "paths": {
            "/predict": post("predict", "Labels texts.", bodies[0], prediction),
            "/explain": post("explain", "Labels texts, and says why.", bodies[1], explanation),
            "/health": get("health", "Answers once the model is warm.", _json(_object(status=_STRING)), {}),
            "/model": get("model", "Gives the model's task, labels and columns.", _json({"type": "object"}), refused),
            "/metrics": get("metrics", "Gives metrics for Prometheus.", {"text/plain": {"schema": _STRING}}, refused),
        },
        "components": {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }


def _prediction(model: Classifier) -> Schema:
    """Returns the properties of one prediction, which depend on the task."""
    if model.settings.task == Task.REGRESSION:
        return {"value": _NUMBER}
    probabilities = {"probabilities": {"type": "object", "additionalProperties": _NUMBER}}
    if model.settings.task == Task.MULTILABEL:
        return {"labels": _array(_STRING | {"enum": model.labels})} | probabilities
    return {"label": {"type": ["string", "null"], "enum": [*model.labels, None]}} | probabilities


def _object(**properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _json(schema: Schema, **more: object) -> Schema:
    return {"application/json": {"schema": schema, **more}}
