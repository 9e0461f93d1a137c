import numba
import numpy as np
import pytest

from foes_bayes._backend.simd import SIMD_WIDTH, exp, exponent, load_vector, mantissa, store_vector


# A kernel inherits fastmath from whichever caller compiles it first, and PyTensor's graphs have it.
@pytest.mark.parametrize("fastmath", [False, True])
def test_exp_exponent_and_mantissa_match_numpy(fastmath):
    @numba.njit(fastmath=fastmath)
    def evaluate_vectors(x, out):
        for offset in range(0, len(x), SIMD_WIDTH):
            exponential = exp(load_vector(x, offset))
            store_vector(out, offset, exponential)
            store_vector(out, len(x) + offset, exponent(exponential) + 0.25)
            store_vector(out, 2 * len(x) + offset, mantissa(exponential))

    x, out = np.random.default_rng(0).uniform(-700, 700, 4000), np.empty((3, 4000))
    evaluate_vectors(x, out)
    np.testing.assert_allclose(out[0], np.exp(x), rtol=5e-16)
    mantissas, exponents = np.frexp(out[0])
    np.testing.assert_array_equal(out[1:], [exponents - 0.75, 2 * mantissas])
