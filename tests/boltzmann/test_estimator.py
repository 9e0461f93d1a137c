import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import foes_bayes as fb
from tests.boltzmann.cases import enumerate_patterns


@parametrize_with_checks([fb.StableRBM(3, steps=20)])
def test_estimator_passes_sklearn_checks(estimator, check):
    check(estimator)


def test_estimator_replaces_bernoulli_rbm_in_pipeline():
    images, labels = load_digits(return_X_y=True)
    pipeline = make_pipeline(fb.StableRBM(40, steps=300, random_state=0), LogisticRegression(max_iter=300))
    assert pipeline.fit(images[:1400] / 16, labels[:1400]).score(images[1400:] / 16, labels[1400:]) > 0.8
    stable_rbm, bernoulli_rbm = pipeline[0], BernoulliRBM(40)
    for name in "components_", "intercept_hidden_", "intercept_visible_":
        setattr(bernoulli_rbm, name, getattr(stable_rbm, name))
    np.testing.assert_allclose(
        stable_rbm.transform(images / 16), bernoulli_rbm.transform(images > 8), atol=1e-12
    )
    assert stable_rbm.gibbs(images[0] / 16).shape == (64,)


def test_scores_are_normalised_and_marginalise_missing_cells():
    estimator = fb.StableRBM(3, binarize=None, random_state=0).fit(load_digits().data[:, 18:24] > 8)
    scores = estimator.score_samples(enumerate_patterns(6) > 0)
    assert estimator.log_z_.exact
    assert logsumexp(scores) == pytest.approx(0, abs=1e-10)
    assert estimator.score_samples([[0, 0, 0, 0, 0, np.nan]])[0] == pytest.approx(logsumexp(scores[:2]))
    with pytest.raises(fb.InputError, match="Column 1"):
        estimator.transform([[0, 0.5, 0, 0, 0, 0]])
