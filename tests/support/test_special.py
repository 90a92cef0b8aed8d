import mpmath
import numpy as np

from sbmjax.support.special import hot_loop, log_gamma


def test_the_fast_log_gamma_is_right_to_rounding(float64):
    points = np.concatenate([np.geomspace(1e-9, 1e15, 200), np.arange(1, 12)])
    with hot_loop():
        found = log_gamma(points)
    np.testing.assert_allclose(found, [float(mpmath.loggamma(point)) for point in points], rtol=1e-14, atol=2e-14)
