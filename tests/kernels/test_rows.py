import numpy as np
import pytest
from scipy import sparse

from lingtext.heads.solver import part_of
from lingtext.kernels import rows

MATRIX = sparse.random_array((60, 40), density=0.1, dtype=np.float32, rng=np.random.default_rng(0), format="csr")
DENSE = MATRIX.toarray()


def test_sums_and_counts_equal_numpys():
    signed = MATRIX.copy()
    signed.data -= 0.5
    dense = signed.toarray()
    expected = np.sum([dense, dense**2, dense.clip(max=0)], axis=2)
    np.testing.assert_allclose(rows.sum_rows(signed.indptr, signed.data), expected, atol=1e-6)
    np.testing.assert_array_equal(rows.count_columns(MATRIX.indices, 40), np.count_nonzero(DENSE, axis=0))


@pytest.mark.parametrize(("chosen", "least"), [([5, 3, 59, 3], 1), (range(0, 60, 2), 3), ([], 1), ([7], 2)])
def test_a_part_has_its_rows_and_the_columns_that_they_share(chosen, least):
    part, columns = part_of(MATRIX, chosen := np.array(chosen, np.int64), least)
    np.testing.assert_array_equal(columns, np.flatnonzero(np.count_nonzero(DENSE[chosen], axis=0) >= least))
    np.testing.assert_array_equal(part.toarray(), DENSE[chosen][:, columns])


@pytest.mark.parametrize("most_work", [0, 10_000])
def test_the_nearest_rows_have_the_largest_products_or_else_are_the_row_itself(most_work):
    both = [(each.indptr, each.indices, each.data) for each in (MATRIX, MATRIX.T.tocsr())]
    products = (DENSE @ DENSE.T * (1 - np.eye(60)) * bool(most_work))[10:]
    best = np.argsort(-products, axis=1)[:, :12]
    expected = np.where(np.take_along_axis(products, best, axis=1) > 0, best, np.arange(10, 60)[:, None])
    np.testing.assert_array_equal(rows.nearest_rows(*both, 10, 60, 12, most_work), expected)
