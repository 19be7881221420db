"""Goes on training a linear model, and holds it near its old weights so that it keeps what the new rows do not show."""

import numpy as np
from scipy import optimize, sparse

from lingtext.core.storage import State
from lingtext.heads.head import Examples, linear_scores
from lingtext.heads.losses import loss_and_slopes

COSTS = (3.0, 30.0, 300.0)


def adapted(old: State, train: Examples, cost: float) -> State:
    """Minimises |change|^2 / 2 + cost * loss. The bias stays: it would take absent classes for extinct."""
    matrix, before = sparse.csr_array(train.matrix), linear_scores(old, train)
    used = np.unique(matrix.indices)
    matrix, shape = matrix[:, used].astype(np.float64), (len(used), before.shape[1])

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        loss, slopes = loss_and_slopes(before + matrix @ flat.reshape(shape), train.labels, train.weights)
        return loss + flat @ flat / (2 * cost), (matrix.T @ slopes).ravel() + flat / cost

    options = {"maxiter": 100, "maxcor": 5, "ftol": 1e-5}
    found = optimize.minimize(objective, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B", options=options)
    kernel = np.concatenate([old["kernels"][name] for name in train.blocks])
    kernel[used] += found.x.reshape(shape)
    return old | {"kernels": train.by_block(kernel)}
