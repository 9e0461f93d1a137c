import itertools

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import foes_bayes as fb
from foes_bayes.bayes.priors.base import Prior
from foes_bayes.bayes.priors.block import Block
from foes_bayes.bayes.priors.settings import convert_to_prior, prior_from_settings

VISIBLE_COUNT, HIDDEN_COUNT = 5, 3
BLOCKS = [
    Block.of_spins(
        "visible_bias", ("v",), (VISIBLE_COUNT,), VISIBLE_COUNT, layers=(VISIBLE_COUNT, HIDDEN_COUNT)
    ),
    Block.of_spins(
        "hidden_bias",
        ("h",),
        (HIDDEN_COUNT,),
        VISIBLE_COUNT,
        touches_sites=False,
        layers=(VISIBLE_COUNT, HIDDEN_COUNT),
    ),
    Block.of_spins(
        "weights",
        ("v", "h"),
        (VISIBLE_COUNT, HIDDEN_COUNT),
        VISIBLE_COUNT,
        interaction=True,
        layers=(VISIBLE_COUNT, HIDDEN_COUNT),
    ),
]
CENTRED_BLOCK = Block(
    "theta", ("h",), np.array([1.0, 0.1, 2.0]), 1.0, 10.0, np.array([[1, -7, 0], [0, 1, 0], [0, 0, 1.0]])
)
COORDS = {"v": range(VISIBLE_COUNT), "h": range(HIDDEN_COUNT)}
STABLE_PRIORS = [
    fb.StablePrior(1.5, shape=shape, learn_scale=learn_scale)
    for shape, learn_scale in itertools.product(["normal", "truncated", "laplace"], [False, True])
]


def assert_mean(values, expected):
    assert abs(values.mean() - expected) < 4 * values.std() / np.sqrt(len(values))


@pytest.mark.parametrize("prior", STABLE_PRIORS, ids=str)
def test_root_second_moments_equal_c_n_over_block_size(prior):
    for block, block_size in zip(
        BLOCKS, [VISIBLE_COUNT, HIDDEN_COUNT, VISIBLE_COUNT * HIDDEN_COUNT], strict=True
    ):
        values = prior.draw(block, 20_000, np.random.default_rng(0)).reshape(20_000, -1)
        assert_mean(
            (values**2).mean(axis=1),
            (1.5 * VISIBLE_COUNT / block_size) ** 2 / (3 if prior.learn_scale else 1),
        )
        assert_mean(np.abs(values).mean(axis=1), prior.mean_magnitude(block).mean())


@pytest.mark.parametrize(
    ("prior", "block"),
    [(STABLE_PRIORS[2], BLOCKS[2]), (STABLE_PRIORS[5], CENTRED_BLOCK), (STABLE_PRIORS[2], CENTRED_BLOCK)],
)
def test_pymc_variable_matches_direct_draws(prior, block):
    direct_draws = prior.draw(block, 3000, np.random.default_rng(1)).reshape(3000, -1)
    pymc_draws = Prior.draw(prior, block, 3000, np.random.default_rng(2)).reshape(3000, -1)
    assert stats.ks_2samp(direct_draws[:, 0], pymc_draws[:, 0]).pvalue > 1e-3


def test_centred_coordinates_give_correlated_normal():
    with pm.Model(coords=COORDS) as model:
        fb.StablePrior().create(CENTRED_BLOCK)
    covariance_factor, theta = CENTRED_BLOCK.basis * 10 * CENTRED_BLOCK.unit_scale, np.array([3.0, -1.0, 0.5])
    expected = stats.multivariate_normal(cov=covariance_factor @ covariance_factor.T).logpdf(theta)
    assert model.compile_logp()({"theta": theta}) == pytest.approx(expected)


def test_kaplan_prior_matches_published_variances():
    prior = fb.read_prior("priors/rbm_2019.toml")
    for block, variance in zip(
        BLOCKS,
        [
            1 / (VISIBLE_COUNT + HIDDEN_COUNT),
            1 / (VISIBLE_COUNT + HIDDEN_COUNT),
            1 / (VISIBLE_COUNT * HIDDEN_COUNT),
        ],
        strict=True,
    ):
        values = prior.draw(block, 2000, np.random.default_rng(0)).ravel()
        assert stats.kstest(values, stats.truncnorm(-3, 3, scale=variance**0.5).cdf).pvalue > 1e-3


@pytest.mark.parametrize("prior", [fb.StablePrior(), fb.NormalPrior(0.5, 1)], ids=str)
def test_mean_lrep_is_below_bound(prior):
    rng, outcomes = np.random.default_rng(0), list(itertools.product([-1, 1], repeat=VISIBLE_COUNT))
    draws = zip(*(prior.draw(block, 200, rng) for block in BLOCKS), strict=True)
    assert np.mean(
        [np.ptp(fb.RBM(*draw).log_weight(outcomes)) / VISIBLE_COUNT for draw in draws]
    ) < prior.lrep_bound(BLOCKS)
    assert fb.StablePrior(2).lrep_bound(BLOCKS) == pytest.approx(4 * 2 * np.sqrt(2 / np.pi))


@pytest.mark.parametrize(
    "custom_prior",
    [
        pm.StudentT.dist(nu=4, sigma=2),
        fb.PyMCPrior("StudentT", nu=4, sigma=2),
        lambda name, dims: pm.StudentT(name, nu=4, sigma=2, dims=dims),
    ],
)
def test_block_accepts_custom_pymc_prior(custom_prior):
    prior = convert_to_prior({"weights": custom_prior})
    with pm.Model(coords=COORDS):
        weights, bias = prior.create(BLOCKS[2]), prior.create(BLOCKS[0])
    log_density = pm.logp(weights, np.ones((VISIBLE_COUNT, HIDDEN_COUNT))).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(
        log_density, np.full((VISIBLE_COUNT, HIDDEN_COUNT), stats.t(4, scale=2).logpdf(1))
    )
    assert bias.owner.op.name == "normal"
    assert prior.lrep_bound(BLOCKS) == np.inf


def test_settings_round_trip():
    prior = convert_to_prior(
        {"weights": fb.PyMCPrior("Laplace", mu=0, b=1), "hidden_bias": fb.NormalPrior([0, 1, 2], 3)}
    )
    restored_prior = prior_from_settings(prior.settings())
    assert [restored_prior.describe(block) for block in BLOCKS] == [prior.describe(block) for block in BLOCKS]


@pytest.mark.parametrize(
    ("build_prior", "expected_message"),
    [
        (lambda: fb.StablePrior(0), "positive"),
        (lambda: fb.StablePrior(shape="laplase"), "Did you mean 'laplace'"),
        (lambda: fb.NormalPrior(0, -1), "positive"),
        (lambda: fb.NormalPrior([0, 1], 1).describe(BLOCKS[0]), "shape"),
        (lambda: fb.PyMCPrior("Studentt"), "Did you mean 'StudentT'"),
        (lambda: prior_from_settings({"learn_scales": True}), "Did you mean 'learn_scale'"),
        (lambda: convert_to_prior("stable"), "not a prior"),
    ],
)
def test_invalid_prior_raises_input_error(build_prior, expected_message):
    with pytest.raises(fb.InputError, match=expected_message):
        build_prior()
