import numpy as np
import pytest

from sbmjax.support.precision import transposed_product


@pytest.mark.parametrize(("rows", "left", "right"), [(7, 2, 3), (1001, 4, 4), (1200, 4, 2), (4096, 1, 1), (600, 9, 17)])
def test_transposed_products_of_any_shape(rows, left, right):
    rng = np.random.default_rng(0)
    first, second = (rng.integers(-9, 9, (rows, width)).astype(np.float32) for width in (left, right))
    assert np.array_equal(transposed_product(first, second), first.T @ second)
