import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from lingtext.heads import solver
from lingtext.kernels.dual_descent import descend
from lingtext.kernels.lanes import LANES, aligned_rows


def problem():
    """Returns a matrix in which some columns belong to one row, targets that leave rows out, and the rows' costs."""
    random = np.random.default_rng(0)
    matrix = sparse.random_array((80, 30), density=0.2, dtype=np.float32, rng=random)
    matrix = sparse.hstack([matrix, sparse.eye_array(80, 40, dtype=np.float32)], format="csr")
    targets = random.choice(np.array([-1, 1, np.nan], np.float32), (80, LANES))
    return matrix, targets, random.choice(np.array([0, 0.5, 1], np.float32), 80)


@pytest.mark.parametrize("hinge", [True, False])
def test_a_pass_equals_a_plain_loop(hinge):
    matrix, targets, costs = problem()
    rows, order = np.column_stack([matrix.toarray(), np.full(80, 0.5)]), np.random.default_rng(1).integers(80, size=300)
    squares, duals, gaps = (rows**2).sum(axis=1), np.zeros((80, LANES)), []
    for row in order:
        pull, target = 2 * costs[row], targets[row]
        best = duals[row] + (pull * (target - rows[row] @ rows.T @ duals) - duals[row]) / (pull * squares[row] + 1)
        best = np.where(np.isnan(target) | (hinge & (best * target < 0)), 0, best)
        gaps.append((((best - duals[row]) * (pull * squares[row] + 1)) ** 2).sum() / (2 * pull or 1))
        duals[row] = best

    found = [aligned_rows(size, LANES) for size in (80, 71, 80)]
    arrays = matrix.indptr, matrix.indices, matrix.data, (squares - 0.25).astype(np.float32), costs, targets
    found_gaps, gained = descend(*arrays, hinge, 0.25, order, 0.0, *found)
    np.testing.assert_allclose(found[0], duals, atol=1e-4)
    for table in (found[1], solver.weighted_rows(matrix, found[0])):
        np.testing.assert_allclose(table[:-1], matrix.T @ duals, atol=1e-4)
    np.testing.assert_allclose(found[1][-1], 0.25 * duals.sum(axis=0), atol=1e-4)
    np.testing.assert_allclose(found_gaps, gaps, rtol=1e-3, atol=1e-6)
    assert gained == pytest.approx(np.nansum(duals * targets) / 2, rel=1e-4)


@pytest.mark.parametrize("hinge", [True, False])
def test_the_solver_agrees_with_scikit_learn_on_each_models_own_rows(hinge, monkeypatch):
    monkeypatch.setattr(solver, "_TOLERANCE", 1e-11)
    monkeypatch.setattr(solver, "_MOST_PASSES", 500)
    matrix, targets, costs = problem()
    ours = solver.Solver(matrix, hinge)
    assert ours.shared.shape == (80, 30)
    *_, (duals, bias, outputs) = ours.solve(targets, costs, [0.2, 1.0], seed=0)
    table, constant = solver.weighted_rows(matrix, duals), np.sqrt(solver._BIAS_SQUARE)
    with_bias = np.column_stack([matrix.toarray(), np.full(80, constant)])
    for lane in (0, 7, LANES - 1):
        seen = ~np.isnan(targets[:, lane])
        own = targets[seen, lane]
        prior = np.average(own, weights=costs[seen])
        if hinge:  # scikit-learn has no prior for the bias, but dividing a row by its margin has the same effect
            margins = 1 - own * prior
            theirs = LinearSVC(fit_intercept=False, tol=1e-8)
            theirs.fit(with_bias[seen] / margins[:, None], own, costs[seen] * margins**2)
        else:
            theirs = Ridge(0.5, fit_intercept=False).fit(with_bias[seen], own - prior, costs[seen])
        weights = theirs.coef_.ravel()
        np.testing.assert_allclose(table[:-1, lane], weights[:-1], atol=1e-4)
        assert bias[lane] == pytest.approx(prior + constant * weights[-1], abs=1e-4)
        np.testing.assert_allclose(outputs[~seen, lane], prior + with_bias[~seen] @ weights, atol=1e-3)


def test_a_lone_model_equals_one_lane_of_many(monkeypatch):
    monkeypatch.setattr(solver, "_TOLERANCE", 1e-11)
    monkeypatch.setattr(solver, "_MOST_PASSES", 500)
    matrix, targets, costs = problem()
    solutions = [
        next(solver.Solver(matrix, True).solve(own, costs, [1.0], 0)) for own in (targets, targets[:, :1].copy())
    ]
    many, lone = (solver.weighted_rows(matrix, solution.duals) for solution in solutions)
    assert lone.shape == (71, 1)
    np.testing.assert_allclose(lone, many[:, :1], atol=1e-4)
