import json
import math

import numpy as np
import pytest

import foes_bayes as fb
from foes_bayes.algorithms.exact import enumeration
from foes_bayes.diagnostics import exact_mixing
from foes_bayes.diagnostics.mixing import run_short_mixing_check
from foes_bayes.diagnostics.mode_transitions import find_transition_times, find_two_modes
from tests.example_families import EXAMPLE_FAMILIES

SAMPLING_OPTIONS = {"random_seed": 1, "progressbar": False}


def create_ferromagnet(n, coupling):
    return fb.Ising(np.zeros(n), coupling * (1 - np.eye(n)))


def test_mixing_reports_no_gibbs_transitions_in_ferromagnet():
    result = fb.mixing(create_ferromagnet(40, 0.1), np.resize([1, -1], 40), **SAMPLING_OPTIONS)
    assert not result.mixed
    assert result.passages == 0
    assert set(result.escape_times.values()) == {math.inf}
    assert {"data", "mode", "anti-mode", "random 1"} < set(result.chains.index)
    assert "never cross" in repr(result)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["mixed"] is False
    assert len(result.plot().lines) == len(result.chains)
    tempered_result = fb.mixing(create_ferromagnet(40, 0.1), method="tempering", **SAMPLING_OPTIONS)
    assert tempered_result.mixed
    assert tempered_result.passages > 100


def test_weak_coupling_has_one_mode():
    result = fb.mixing(create_ferromagnet(40, 0.01), **SAMPLING_OPTIONS)
    assert result.mixed
    assert (result.passages, result.escape_times) == (None, {})


def test_transition_rate_is_half_spectral_gap():
    result = fb.mixing(create_ferromagnet(10, 0.2), sweeps=20_000, **SAMPLING_OPTIONS)
    transition_rate = result.passages / (10_000 * len(result.chains))
    assert transition_rate == pytest.approx(result.spectral_gap / 2, rel=4 / result.passages**0.5)


@pytest.mark.parametrize("family", EXAMPLE_FAMILIES.values(), ids=EXAMPLE_FAMILIES)
def test_every_small_family_mixes(family):
    result = run_short_mixing_check(family)
    assert result.mixed
    assert 0.05 < result.spectral_gap <= 1
    assert result.exact.total_variation.iloc[-1].max() < 1e-3


def test_transitions_require_reaching_other_mode():
    distance_trace = np.array([5, 0, 6, 1, 10, 4, 9, 0])
    assert find_transition_times(distance_trace, (0, 10)).tolist() == [4, 7]
    assert find_two_modes(np.random.default_rng(0).binomial(50, 0.3, 1000)) is None
    assert find_two_modes(np.repeat([1, 3, 19, 21], 10)) == (2, 20)


@pytest.mark.parametrize("max_dense_outcomes", [0, 128])
def test_spectral_gaps_match_closed_forms(max_dense_outcomes, monkeypatch):
    monkeypatch.setattr(exact_mixing, "_MAX_DENSE_OUTCOMES", max_dense_outcomes)
    coupled_pair = fb.Ising(np.zeros(4), np.diag([0.8, 0, 0], 1))
    assert fb.exact_mixing(coupled_pair).spectral_gap.value == pytest.approx(1 - np.tanh(0.8) ** 2)
    assert fb.exact_mixing(fb.RBM([0, 0], [0], [[0.8], [0]])).relaxation_time == pytest.approx(
        np.cosh(0.8) ** 2
    )
    assert fb.exact_mixing(fb.Bernoulli(0.3, 5)).spectral_gap.value == pytest.approx(1)
    lazy_walk = fb.exact_mixing(fb.Uniform(5), "metropolis")
    assert lazy_walk.spectral_gap.value == pytest.approx(1 - 0.6**5 * 0.8)


@pytest.mark.parametrize(("name", "method"), [("custom", "metropolis"), ("ising", "gibbs"), ("rbm", "gibbs")])
def test_total_variation_matches_sampler(name, method):
    family = EXAMPLE_FAMILIES[name]
    probabilities = enumeration.compute_probabilities(family)
    initial_outcome = family.decode(enumeration.decode_indices(family, probabilities.argmin()))
    x = (
        fb.sample(family, 1, 1500, method, start=initial_outcome, tune=0, cores=1, **SAMPLING_OPTIONS)
        .posterior["x"]
        .values
    )
    frequencies = (
        np.bincount(enumeration.encode_indices(family, family.encode(x[:, 0])), minlength=len(probabilities))
        / 1500
    )
    exact_distances = fb.exact_mixing(
        family, method, sweeps=1, starts={"start": initial_outcome}
    ).total_variation["start"]
    assert exact_distances[0] == pytest.approx(1 - probabilities.min())
    assert abs(frequencies - probabilities).sum() / 2 == pytest.approx(exact_distances[1], abs=0.06)


def test_tiny_spectral_gap_is_bounded_and_large_model_raises():
    spectral_gap = fb.exact_mixing(create_ferromagnet(8, 3.0)).spectral_gap
    assert (spectral_gap.exact, spectral_gap.upper) == (False, 1e-12)
    with pytest.raises(fb.LimitError, match=r"fb\.mixing"):
        fb.exact_mixing(create_ferromagnet(17, 0.1))
