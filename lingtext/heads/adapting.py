"""Fine-tunes a linear model. A penalty on the change in its weights preserves what the new rows do not cover."""

import numpy as np
from scipy import sparse

from lingtext.core.storage import State
from lingtext.features.examples import Examples
from lingtext.heads.losses import loss_and_gradient
from lingtext.models.linear import linear_scores

COSTS = (3.0, 30.0, 300.0)


def adapted(old: State, train: Examples, cost: float) -> State:
    """Returns the linear state that minimises |change|^2 / 2 + cost * loss.

    The bias is not trained, since it would learn never to predict a class that the new rows lack.
    """
    from scipy import optimize  # slow to import, and checking a config does not need it

    matrix, before = sparse.csr_array(train.matrix), linear_scores(old, train.blocks)
    used = np.unique(matrix.indices)
    matrix, shape = matrix[:, used].astype(np.float64), (len(used), before.shape[1])

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        outputs = before + matrix @ flat.reshape(shape)
        loss, gradient = loss_and_gradient(outputs, train.labels, train.weights, train.task)
        return loss + flat @ flat / (2 * cost), (matrix.T @ gradient).ravel() + flat / cost

    options = {"maxiter": 100, "maxcor": 5, "ftol": 1e-5}
    found = optimize.minimize(objective, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B", options=options)
    kernel = np.concatenate([old["kernels"][name] for name in train.blocks])
    kernel[used] += found.x.reshape(shape)
    return old | {"kernels": train.by_block(kernel)}
