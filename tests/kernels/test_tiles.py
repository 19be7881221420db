import numba
import numpy as np
import pytest

from lingtext.kernels.lanes import LANES
from lingtext.kernels.tiles import BYTE, TILE_ROWS, multiply
from lingtext.kernels.transformer import panels_of


@numba.njit
def product(left, rows, right, panels):
    out = np.full((rows + TILE_ROWS, (panels + 1) * LANES), np.nan, np.float32)
    multiply(left, 2, rows, right, len(right) // panels, panels, out)
    return out


@pytest.mark.parametrize("dtype", [np.float32, np.int16, BYTE])
def test_a_product_fills_its_panels_and_no_others(dtype):
    random = np.random.default_rng(0)
    for rows, panels in [(1, 1), (TILE_ROWS, 2), (19, 5)]:
        left = random.integers(256, size=(2 + rows + TILE_ROWS, 12))
        right = random.integers(-127, 128, (12, panels * LANES))
        by_column = np.ascontiguousarray(right.T.astype(dtype)).view(np.float32)
        out = product(left.astype(dtype), rows, panels_of(by_column.T), panels)
        np.testing.assert_array_equal(out[:rows, :-LANES], left[2 : 2 + rows] @ right)
        assert np.isnan(out[:, -LANES:]).all()
