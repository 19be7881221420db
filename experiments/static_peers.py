"""model2vec and SetFit, each on the MiniLM that `balanced` uses. Each function returns an accuracy on test.

    pip install sentence-transformers 'model2vec[distill,train]' setfit

They may need older versions of huggingface_hub and tokenizers than the `encoder` extra, so no extra lists them. They
take many seconds to import, so they are imported only when they are used.
"""

import functools
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from lingtext.files.rows import Row

if TYPE_CHECKING:
    from model2vec import StaticModel
    from setfit import SetFitModel

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# Of 16 pairs each. SetFit's default is every pair of rows, which takes hours on a CPU with 100 labels a class.
SETFIT_STEPS = 30


@functools.cache
def distilled() -> "StaticModel":
    from model2vec import StaticModel

    if not (folder := Path("runs/model2vec")).exists():
        from model2vec.distill import distill

        model = distill(MODEL, device="cpu")
        # Left as they are, MiniLM's padding would join every mean, and a column-major table would be saved scrambled.
        model.tokenizer.no_padding()
        model.embedding = np.ascontiguousarray(model.embedding)
        model.save_pretrained(folder)
    return StaticModel.from_pretrained(folder)


def model2vec(train: list[Row], test: list[Row]) -> float:
    """Logistic regression on the frozen vectors, with C chosen by cross-validation."""
    (texts, labels), (test_texts, gold) = _columns(train), _columns(test)
    search = GridSearchCV(LogisticRegression(max_iter=300), {"C": [1, 3, 10, 30, 100]}, scoring="neg_log_loss", cv=4)
    search.fit(distilled().encode(texts).astype(np.float32), labels)
    return search.best_estimator_.score(distilled().encode(test_texts).astype(np.float32), gold)


def tuned_model2vec(train: list[Row], test: list[Row]) -> float:
    """model2vec's own classifier, which also trains the vectors."""
    from model2vec.train import StaticModelForClassification

    classifier, (texts, gold) = StaticModelForClassification.from_static_model(model=distilled()), _columns(test)
    return np.mean(classifier.fit(*_columns(train), device="cpu").predict(texts) == np.array(gold))


def trained_setfit(train: list[Row]) -> "SetFitModel":
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model, rows = (
        SetFitModel.from_pretrained(MODEL, device="cpu"),
        Dataset.from_list([{"text": row[0], "label": row[1]} for row in train]),
    )
    with tempfile.TemporaryDirectory() as folder:
        arguments = TrainingArguments(
            folder, max_steps=SETFIT_STEPS, num_iterations=20, save_strategy="no", report_to="none"
        )
        Trainer(model, arguments, train_dataset=rows).train()
    return model


def setfit(train: list[Row], test: list[Row]) -> float:
    texts, gold = _columns(test)
    return np.mean(np.array(trained_setfit(train).predict(texts)) == np.array(gold))


def _columns(rows: list[Row]) -> tuple[list[str], list[str]]:
    return [row[0] for row in rows], [row[1] for row in rows]
