import cloudpickle
import numpy as np
import pymc as pm
import pytest
from arviz_stats.base import array_stats
from scipy import special

import foes_bayes as fb

TABLE = np.repeat([[1, 1], [0, 0], [1, 0], [1, np.nan], [np.nan, 0]], [5, 4, 1, 3, 2], axis=0)
PRIOR = fb.StablePrior(c=0.7)


def compute_cell_probabilities(visible_bias, hidden_bias, weight_matrix):
    """Return P(11), P(00), P(10) and P(01) for two visible units and one hidden, over leading axes."""
    spin_patterns = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]])
    return special.softmax(
        visible_bias @ spin_patterns.T
        + np.log(np.cosh(hidden_bias + weight_matrix[..., 0] @ spin_patterns.T)),
        axis=-1,
    )


@pytest.mark.parametrize("step_class", [fb.RandomWalk, fb.LatentGibbs])
def test_posterior_matches_importance_sampling_from_prior(step_class):
    model = fb.RBMModel(TABLE, n_hidden=1, prior=PRIOR)
    prior_probabilities = compute_cell_probabilities(*model.prior_draws(200_000, 0).values())
    weights = (
        prior_probabilities[:, 0] ** 5
        * prior_probabilities[:, 1] ** 4
        * prior_probabilities[:, 2]
        * (prior_probabilities[:, 0] + prior_probabilities[:, 2]) ** 3
        * (prior_probabilities[:, 1] + prior_probabilities[:, 2]) ** 2
    )
    step, pymc_model = cloudpickle.loads(cloudpickle.dumps((step_class(model, steps=5), model.pymc_model)))
    options = {"chains": 2, "cores": 1, "random_seed": 1, "quiet": True, "compute_convergence_checks": False}
    idata = pm.sample(1200, tune=300, step=step, model=pymc_model, **options)
    posterior_probabilities = compute_cell_probabilities(
        *(values.values for values in model.posterior(idata).values())
    )
    standard_errors = array_stats.mcse(np.moveaxis(posterior_probabilities, -1, 0))
    assert (
        abs(
            posterior_probabilities.mean(axis=(0, 1))
            - np.average(prior_probabilities, axis=0, weights=weights)
        )
        < 4 * standard_errors
    ).all()
    assert standard_errors.max() < 0.015
    assert float(idata.sample_stats["accept"].mean()) == pytest.approx(0.234, abs=0.08)


def test_step_methods_reject_non_rbm_and_oversized_models():
    with pytest.raises(fb.InputError, match="RBMModel"):
        fb.RandomWalk(fb.BernoulliModel([0, 1]))
    with pytest.raises(fb.LimitError, match="fit"):
        fb.LatentGibbs(fb.RBMModel(np.eye(60), n_hidden=50))
