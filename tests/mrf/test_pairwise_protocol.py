"""The NUTS and simulated samplers fit a pairwise likelihood that has no Potts couplings."""

import itertools

import numpy as np
import pytest
from scipy import special

import foes_bayes as fb
from foes_bayes.mrf.model.potts import PottsModel
from tests.mrf.ordinal_likelihood import OUTCOMES, OrdinalLikelihood, compute_ordinal_features

COUNTS = np.array([9.0, 5, 2, 4, 7, 8, 3, 4])
ROWS = np.vstack([OUTCOMES, [[-1, 2], [0, -1]]]).astype(np.int8)


class OrdinalModel(PottsModel):
    kind, title, observed = "test_ordinal", "Two ordinal items", np.where(ROWS < 0, np.nan, ROWS)
    # `fit` calls none of these.
    distribution = _add_likelihood = predict = score = None

    def __init__(self, method):
        self.likelihood = OrdinalLikelihood(method)
        block = fb.Block("eta", ("statistic",), np.ones(3), 1.0, 1.0)
        super().__init__(fb.NormalPrior(0.0, 1.0), [block], {"statistic": ["first", "second", "product"]})

    def arguments(self):
        return {"method": self.method}

    def _build_symbolic_eta(self, variables):
        return variables["eta"]

    def _get_states_and_counts(self):
        return ROWS, COUNTS


@pytest.mark.parametrize(("method", "sampler"), [("exact", "NUTS"), ("simulation", "Langevin")])
def test_posterior_matches_quadrature(method, sampler):
    grid = np.array(list(itertools.product(np.linspace(-3, 3, 41), repeat=3)))
    probabilities = special.softmax(grid @ compute_ordinal_features(OUTCOMES).T, axis=1)
    is_compatible = ((ROWS[:, None] == OUTCOMES) | (ROWS[:, None] < 0)).all(axis=2)
    weights = special.softmax(np.log(probabilities @ is_compatible.T) @ COUNTS - (grid**2).sum(axis=1) / 2)
    mean = weights @ grid
    std = np.sqrt(weights @ (grid - mean) ** 2)

    idata = OrdinalModel(method).fit(600, chains=2, cores=1, random_seed=0, progressbar=False)
    draws = idata.posterior["eta"].values.reshape(-1, 3)
    assert idata.attrs["method"].startswith(sampler)
    assert (np.abs(draws.mean(axis=0) - mean) < 0.2 * std).all()
    np.testing.assert_allclose(draws.std(axis=0), std, rtol=0.15)
