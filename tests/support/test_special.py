import jax
import mpmath
import numpy as np
import pytest

from sbmjax.support.special import hot_loop, log_gamma, quick_log


def test_the_fast_log_gamma_is_right_to_rounding(float64):
    points = np.concatenate([np.geomspace(1e-9, 1e15, 200), np.arange(1, 12)])
    with hot_loop():
        found = log_gamma(points)
    np.testing.assert_allclose(found, [float(mpmath.loggamma(point)) for point in points], rtol=1e-14, atol=2e-14)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_quick_log_and_its_slope_are_right_to_rounding(dtype, float64):
    info = np.finfo(dtype)
    points = np.concatenate([np.geomspace(4 * info.tiny, info.max / 8, 500), np.linspace(0.5, 2, 301)]).astype(dtype)
    values, slopes = jax.jvp(quick_log, (points,), (np.ones_like(points),))
    np.testing.assert_allclose(values, [float(mpmath.log(float(point))) for point in points], rtol=3 * info.eps)
    np.testing.assert_allclose(slopes * points, 1, rtol=2 * info.eps)
