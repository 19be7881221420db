"""The stack with many classes, and on different numbers of cores."""

import numpy as np
import pytest
from learnt import saved_network
from scipy import sparse

import lingtext
from lingtext import config as configs
from lingtext.core.parallel import at_most
from lingtext.heads import Examples, members, solver, stack
from lingtext.workflow.run import train_and_evaluate


def examples_of(classes: int, task: str) -> Examples:
    """Returns rows with a sparse and a dense block, each of which says something of the label."""
    random, rows = np.random.default_rng(0), 600
    ids = random.integers(classes, size=rows, dtype=np.int32)
    marks = np.eye(classes, dtype=np.float32)[ids]
    noise = sparse.random_array((rows, 900), density=0.01, dtype=np.float32, rng=random)
    counts = sparse.hstack([sparse.csr_array(marks * (random.random((rows, 1)) < 0.7)), noise], format="csr")
    blocks = {"counts": counts, "vectors": marks + random.normal(0, 0.4, marks.shape).astype(np.float32)}
    labels = {"classification": ids, "multilabel": marks.astype(np.int8), "regression": ids.astype(np.float32)}[task]
    return Examples(blocks, classes * (task != "regression"), labels, np.ones(rows, np.float32))


@pytest.mark.parametrize(
    ("classes", "task"),
    [(2, "classification"), (5, "classification"), (40, "classification"), (18, "multilabel"), (5, "regression")],
)
def test_a_stack_is_the_same_on_any_number_of_cores(classes, task, monkeypatch):
    monkeypatch.setenv("LINGTEXT_THREADS", "3")
    monkeypatch.setattr(stack, "_MOST_LABELS_FOR_COST", 10)
    examples, scores = examples_of(classes, task), []
    for threads in (1, 3):
        with at_most(threads):
            (head := stack.Stack()).fit(examples, None)
        scores.append(head.scores(examples))
    np.testing.assert_array_equal(*scores)
    truth = np.eye(classes)[examples.labels] if task == "classification" else examples.labels
    assert np.corrcoef(scores[0].ravel(), truth.ravel())[0, 1] > 0.6


def test_a_blend_from_some_of_the_classes_serves_them_all(monkeypatch):
    monkeypatch.setattr(stack, "_MOST_CLASSES_FOR_BLEND", 24)
    monkeypatch.setattr(stack, "_CLASSES_FOR_COST", (20, 20))
    examples, head = examples_of(60, "classification"), stack.Stack()
    head.fit(examples, None)
    is_right = head.scores(examples).argmax(axis=1) == examples.labels
    assert (np.bincount(examples.labels, is_right) / np.bincount(examples.labels)).min() > 0.6


@pytest.mark.parametrize("task", ["classification", "multilabel"])
def test_very_many_labels_learn_from_shortlists_as_well_as_from_all_rows(task, monkeypatch):
    monkeypatch.setenv("LINGTEXT_THREADS", "3")
    random, ids = np.random.default_rng(0), np.arange(4000, dtype=np.int32) % 250
    # A row has four of its topic's eight columns, which neighbouring topics share, among common noise.
    columns = np.hstack([ids[:, None] * 4 + random.integers(8, size=(4000, 4)), random.integers(1500, size=(4000, 6))])
    places = np.arange(4000, dtype=np.int32).repeat(10), columns.ravel().astype(np.int32)
    block = sparse.csr_array((np.ones(40_000, np.float32), places))
    labels = ids if task == "classification" else np.eye(250, dtype=np.int8)[ids]
    train, test = (
        Examples({"x": block[rows]}, 250, labels[rows], np.ones(4000, np.float32)[rows])
        for rows in (slice(3000), slice(3000, None))
    )
    assert members.BlockModels(train, "x", 0).shortlists(np.where(ids[:3000, None] == 7, 1, -1))[0].size < 600

    def scores(threads):
        with at_most(threads):
            (head := stack.Stack()).fit(train, None)
        return head.scores(test)

    np.testing.assert_array_equal(shortlisted := scores(1), scores(3))
    monkeypatch.setattr(members, "MOST_OUTPUTS_ON_ALL_ROWS", 1000)
    ours, exact = (np.mean(each.argmax(axis=1) == ids[3000:]) for each in (shortlisted, scores(3)))
    assert exact > 0.7 and ours > exact - 0.02


def test_a_stack_learns_classes_of_one_row_each():
    block, head = sparse.eye_array(200, dtype=np.float32, format="csr"), stack.Stack()
    examples = Examples({"x": block}, 200, np.arange(200, dtype=np.int32), np.ones(200, np.float32))
    head.fit(examples, None)
    np.testing.assert_array_equal(head.scores(examples).argmax(axis=1), examples.labels)


@pytest.mark.slow
def test_a_sparse_kernel_predicts_explains_exports_and_goes_on(write, tmp_path, monkeypatch):
    monkeypatch.setattr(stack, "MOST_DENSE_WEIGHTS", 0)
    texts, labels = [f"about topic{i} here" for i in range(24)], [f"c{i}" for i in range(24)]
    rows = "".join(f"topic{i % 24} filler{i % 37} about,c{i % 24}\n" for i in range(240))
    settings = {"data.train": str(write("rows.csv", "text,label\n" + rows))}
    train_and_evaluate(configs.load("default", settings), tmp_path / "run")
    model = lingtext.load(tmp_path / "run")
    assert all(sparse.issparse(each["kernels"][0]) for each in saved_network(tmp_path / "run", "stack")["inputs"])
    assert model.predict(texts) == labels

    explanation = model.explain(texts[3])
    assert max(explanation.words, key=lambda word: word.contribution).word == "topic3"
    assert sum(part.contribution for part in explanation.features) == pytest.approx(
        explanation.score - explanation.baseline, abs=1e-4
    )

    model.save(tmp_path / "small", prune=0.2, quantize=True)
    assert lingtext.load(tmp_path / "small").predict(texts) == labels
    train_and_evaluate(configs.load("default", settings | {"start_from": str(tmp_path / "run")}), tmp_path / "more")
    assert lingtext.load(tmp_path / "more").predict(texts) == labels


@pytest.mark.parametrize("task", ["classification", "multilabel", "regression"])
def test_the_commonest_columns_count_however_small_their_values_are(task):
    random = np.random.default_rng(0)
    ids = random.integers(3, size=900, dtype=np.int32)
    marks = np.eye(3, dtype=np.float32)[ids]
    noise = sparse.random_array((900, 400), density=0.05, dtype=np.float32, rng=random)
    block = sparse.hstack([noise, np.zeros((900, 900), np.float32), 0.02 + 0.001 * marks], format="csr")
    labels = {"classification": ids, "multilabel": marks.astype(np.int8), "regression": ids.astype(np.float32)}[task]
    examples = Examples({"shares": block}, 3 * (task != "regression"), labels, np.ones(900, np.float32))
    right = []
    for head in (stack.Stack(), stack.Stack(commonest=10)):
        head.fit(examples.take(np.arange(600)), None)
        scores = head.scores(examples)[600:]
        given = {"classification": scores.argmax(axis=1), "multilabel": scores > 0, "regression": scores[:, 0].round()}
        right.append((given[task] == labels[600:]).reshape(300, -1).all(axis=1).mean())
    assert right[0] < 0.5 and right[1] > 0.99


def test_the_blend_trusts_the_block_whose_noise_averages_out_over_a_text():
    random, documents = np.random.default_rng(0), np.arange(200).repeat(30)
    labels = (documents % 2).astype(np.int32)
    blocks = {"noisy": labels + random.normal(0, 1.5, 6000), "biased": labels + random.normal(0, 0.7, 200)[documents]}
    blocks = {name: values.astype(np.float32)[:, None] for name, values in blocks.items()}
    ratios = []
    for given in (None, documents):
        (head := stack.Stack()).fit(Examples(blocks, 2, labels, np.ones(6000), units=documents, documents=given), None)
        noisy, biased = (np.ptp(head.state["kernels"][name]) for name in blocks)
        ratios.append(noisy / biased)
    assert ratios[0] < 0.5 and ratios[1] > 1


@pytest.mark.parametrize(("classes", "task"), [(2, "classification"), (5, "multilabel"), (5, "regression")])
def test_a_refit_after_very_many_rows_goes_on_from_the_first_fit(classes, task, monkeypatch):
    examples, visits, descend = examples_of(classes, task), [], solver.descend
    monkeypatch.setattr(solver, "descend", lambda *given: visits.append(len(given[8])) or descend(*given))
    (head := stack.Stack(search_rows=300)).fit(examples.take(np.arange(580)), None)
    scores, work = [], []
    for _ in ("from the first fit", "afresh, since no row is new"):
        visits.clear()
        head.fit_again(examples)
        scores.append(head.scores(examples)), work.append(sum(visits))
    assert work[0] < 0.7 * work[1]
    assert np.abs(scores[0] - scores[1]).mean() < 0.05 * scores[1].std()


def test_in_regression_a_long_text_moves_the_intercept_no_more_than_a_short_one():
    documents = np.arange(100).repeat([1, 9] * 50)
    labels, noise = np.float32(documents % 2), np.random.default_rng(0).normal(size=(500, 3)).astype(np.float32)
    examples = Examples({"noise": noise}, 0, labels, np.ones(500, np.float32), units=documents, documents=documents)
    (head := stack.Stack()).fit(examples, None)
    by_text = np.bincount(documents, head.scores(examples)[:, 0]) / np.bincount(documents)
    assert by_text.mean() == pytest.approx(0.5, abs=1e-4)
