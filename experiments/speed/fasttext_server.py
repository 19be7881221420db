"""The peer of `lingtext serve`: the fastText model at $MODEL behind FastAPI, with the same request and response.

It is written for speed. The handler is `async`, which spares it FastAPI's thread pool, and it returns finished bytes,
which spares it FastAPI's encoder.
"""

import os

import fasttext
import msgspec
from fastapi import FastAPI, Response
from pydantic import BaseModel

app, model = FastAPI(), fasttext.load_model(os.environ["MODEL"])


class Body(BaseModel):
    texts: list[str]


@app.post("/predict")
async def predict(body: Body) -> Response:
    lines = []
    for text in body.texts:
        # The compiled method is called directly, since fastText's wrapper fails under NumPy 2.
        ranked = model.f.predict(text.replace("\n", " ") + "\n", -1, 0.0, "strict")
        probabilities = {label.removeprefix("__label__"): probability for probability, label in ranked}
        lines.append({"label": next(iter(probabilities)), "probabilities": probabilities})
    return Response(msgspec.json.encode({"predictions": lines}), media_type="application/json")
