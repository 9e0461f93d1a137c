import inspect
import json

import networkx as nx
import numba
import numpy as np
import pytest
import xarray as xr
from scipy import special

import foes_bayes as fb
from foes_bayes.algorithms.exact import enumeration
from foes_bayes.algorithms.mcmc import parallel_tempering, site_chains
from foes_bayes.boltzmann.distributions.layers import BOLTZMANN_CLASSES
from foes_bayes.diagnostics import sample as sample_module
from foes_bayes.ergm.sampling import estimate_tie_probabilities
from tests.example_families import EXAMPLE_FAMILIES, enumerate_log_weights

SAMPLING_OPTIONS = {"random_seed": 1, "progressbar": False}
FERROMAGNET = fb.Ising(np.zeros(40), 0.1 * (1 - np.eye(40)))


def compute_max_z_score(family, method):
    """Return the worst z-score among the outcomes' frequencies and the mean log weight."""
    states, log_weights = enumerate_log_weights(family)
    probabilities = special.softmax(log_weights)
    idata = fb.sample(family, 2500, method=method, thin=2, tune=200, **SAMPLING_OPTIONS)
    drawn_indices = enumeration.encode_indices(family, family.encode(idata.posterior["x"].values)).reshape(
        50, -1
    )
    np.testing.assert_allclose(
        idata.sample_stats["log_weight"].values.reshape(50, -1), log_weights[drawn_indices], atol=1e-8
    )
    assert probabilities[drawn_indices].all()
    frequencies = (
        np.array([np.bincount(batch, minlength=len(states)) for batch in drawn_indices])
        / drawn_indices.shape[1]
    )
    standard_errors = np.maximum(
        frequencies.std(axis=0) / 7, np.sqrt((probabilities + 3e-4) / drawn_indices.size)
    )
    batch_means = log_weights[drawn_indices].mean(axis=1)
    expected = probabilities @ np.nan_to_num(log_weights, neginf=0)
    return max(
        abs((frequencies.mean(axis=0) - probabilities) / standard_errors).max(),
        abs(batch_means.mean() - expected) / (batch_means.std() / 7 + 1e-9),
    )


@pytest.mark.parametrize(
    ("name", "method"),
    [(name, method) for name in EXAMPLE_FAMILIES for method in ("exact", "gibbs", "metropolis", "tempering")]
    + [
        (name, "block_gibbs")
        for name in EXAMPLE_FAMILIES
        if isinstance(EXAMPLE_FAMILIES[name], BOLTZMANN_CLASSES)
    ],
)
def test_sampler_matches_enumerated_distribution(name, method):
    assert compute_max_z_score(EXAMPLE_FAMILIES[name], method) < 4.5


def test_z_score_detects_wrong_acceptance_ratio(monkeypatch):
    def advance_with_wrong_ratio(*arguments):  # every Metropolis ratio is raised to the power 0.85
        return parallel_tempering.advance_replicas(*arguments[:6], 0.85 * arguments[6], *arguments[7:])

    monkeypatch.setattr(site_chains, "advance_replicas", advance_with_wrong_ratio)
    assert compute_max_z_score(EXAMPLE_FAMILIES["ising"], "metropolis") > 4.5


def test_z_score_detects_wrong_swap_ratio(monkeypatch):
    source = inspect.getsource(parallel_tempering.advance_replicas.py_func)
    namespace = vars(parallel_tempering) | {"kernel": numba.njit}
    exec(
        source.replace(
            "replica_log_weights[hot_replica] - replica_log_weights[cold_replica]",
            "replica_log_weights[cold_replica] - replica_log_weights[hot_replica]",
        ),
        namespace,
    )
    monkeypatch.setattr(site_chains, "advance_replicas", namespace["advance_replicas"])
    assert compute_max_z_score(EXAMPLE_FAMILIES["ising"], "tempering") > 4.5


def test_gibbs_warns_when_trapped_in_ferromagnet_mode():
    with pytest.warns(fb.Notice, match="chains disagree"):
        idata = fb.sample(FERROMAGNET, method="gibbs", **SAMPLING_OPTIONS)
    assert (np.ptp(np.sign(idata.posterior["x"].values.sum(axis=-1)), axis=1) == 0).all()
    assert json.loads(idata.attrs["problems"])


def test_tempering_weights_ferromagnet_modes_equally():
    from arviz_stats.base import array_stats

    idata = fb.sample(FERROMAGNET, method="tempering", **SAMPLING_OPTIONS)
    is_positive = (idata.posterior["x"].values.sum(axis=-1) > 0).astype(float)
    assert array_stats.rhat(is_positive, method="split") < 1.05
    assert abs(is_positive.mean() - 0.5) < min(0.05, 4 * array_stats.mcse(is_positive))
    assert (idata["ladder"]["round_trips"] > 0).all()


def test_auto_weights_unequal_modes_with_equal_statistics():
    pattern = np.resize([1, -1], 40)
    family = fb.Ising(0.0125 * pattern, FERROMAGNET.couplings * np.outer(pattern, pattern))
    x = fb.sample(family, **SAMPLING_OPTIONS).posterior["x"].values
    assert (x @ pattern > 0).mean() == pytest.approx(special.expit(1.0), abs=0.04)


def test_auto_selects_tempering_for_asymmetric_modes(monkeypatch):
    monkeypatch.setattr(sample_module, "get_exact_sampler", lambda *_, **__: None)
    family = fb.Ising(np.full(12, 0.05), np.kron(np.eye(2), 0.9 * (1 - np.eye(6))))
    idata = fb.sample(family, **SAMPLING_OPTIONS)
    x = idata.posterior["x"].values
    assert idata.attrs["method"] == "tempering"
    assert (x[..., 0] != x[..., 6]).mean() == pytest.approx(
        2 * special.expit(0.6) * special.expit(-0.6), abs=0.05
    )


def test_auto_samples_bimodal_replicates_independently():
    x = (
        fb.sample(fb.Replicated(FERROMAGNET, 3), 500, 2, **SAMPLING_OPTIONS)
        .posterior["x"]
        .values.reshape(-1, 3, 40)
    )
    assert (abs(x.sum(axis=-1)) > 30).all()
    assert abs(np.bincount((x[..., 0] > 0) @ [1, 2, 4]) / len(x) - 1 / 8).max() < 0.045


def test_tie_frequencies_match_enumeration():
    frequencies, standard_errors = estimate_tie_probabilities(EXAMPLE_FAMILIES["ergm-directed"], 2000, 20, 0)
    assert (
        abs(frequencies - enumeration.compute_marginals(EXAMPLE_FAMILIES["ergm-directed"])[:, 1])
        < 4.5 * standard_errors
    ).all()
    assert standard_errors.max() < 0.03


def test_lack_of_dispersed_initial_states_raises():
    rng, parity_factor = np.random.default_rng(0), 1 - np.indices([2] * 5).sum(axis=0) % 2
    parity_code = fb.MRF([2] * 150, [(rng.choice(150, 5, replace=False), parity_factor) for _ in range(120)])
    with pytest.raises(fb.AccuracyError, match="far apart"):
        fb.sample(parity_code, **SAMPLING_OPTIONS)


def test_auto_selects_gibbs_when_it_mixes():
    idata = fb.sample(
        fb.Ising(np.full(40, 0.2), FERROMAGNET.couplings / 10), 50, chains=1, **SAMPLING_OPTIONS
    )
    assert (idata.attrs["method"], idata.posterior["x"].shape) == ("gibbs", (1, 50, 40))


def test_auto_raises_for_missed_mode_unless_mass_is_negligible():
    spiked_family = fb.CustomFamily(
        lambda x: 40 * np.log(2) * (x.sum() == 40), 40
    )  # all ones has half the mass
    with pytest.raises(fb.AccuracyError, match="first-order") as exc_info:
        fb.sample(spiked_family, time_budget=20, **SAMPLING_OPTIONS)
    assert "x" in exc_info.value.partial.posterior
    weak_spike_idata = fb.sample(spiked_family.with_parameters(scale=0.6), 200, **SAMPLING_OPTIONS)
    assert float(weak_spike_idata.posterior["x"].mean()) == pytest.approx(0.5, abs=0.02)


def test_auto_raises_on_timeout():
    low_temperature_family = fb.Ising(np.zeros(120), np.kron(np.eye(3), 1 - np.eye(40)))
    with pytest.raises(fb.AccuracyError, match="time_budget"):
        fb.sample(low_temperature_family, time_budget=1e-6, tune=0, **SAMPLING_OPTIONS)


def test_tempering_samples_disconnected_support(monkeypatch):
    monkeypatch.setattr(sample_module, "get_exact_sampler", lambda *_, **__: None)
    family = fb.MRF([2, 2, 2, 2, 3], [([0], [1, 3])] + [([k, k + 1], np.eye(2)) for k in range(3)])
    x = fb.sample(family, **SAMPLING_OPTIONS).posterior["x"].values[..., :4]
    assert (np.ptp(x, axis=-1) == 0).all()
    assert x.mean() == pytest.approx(0.75, abs=0.04)


def test_auto_samples_dominant_phase_far_from_data():
    family = fb.ERGM("edges + triangle", [-2.4, 0.59], nx.Graph(nx.karate_club_graph().edges))
    assert fb.sample(family, 20, **SAMPLING_OPTIONS).posterior["edges"].min() > 550


@pytest.mark.parametrize(
    ("name", "method"), [("ising", "tempering"), ("ergm", "metropolis"), ("dbm", "gibbs")]
)
def test_seeded_draws_are_core_independent_and_serializable(name, method, tmp_path):
    serial_idata, parallel_idata = (
        fb.sample(EXAMPLE_FAMILIES[name], 30, method=method, cores=cores, **SAMPLING_OPTIONS)
        for cores in (1, 2)
    )
    serial_idata.to_netcdf(tmp_path / "draws.nc")
    xr.testing.assert_identical(xr.load_datatree(tmp_path / "draws.nc"), parallel_idata)
    statistics_idata = fb.sample(
        EXAMPLE_FAMILIES[name], 30, method=method, outcomes=False, **SAMPLING_OPTIONS
    )
    xr.testing.assert_allclose(
        statistics_idata.posterior.to_dataset(), serial_idata.posterior.to_dataset().drop_dims("site")
    )


def test_chains_use_specified_initial_states():
    initial_outcomes = np.array([[1], [-1], [-1]]) * np.ones(40)
    x = (
        fb.sample(FERROMAGNET, 5, 3, "metropolis", start=initial_outcomes, tune=0, **SAMPLING_OPTIONS)
        .posterior["x"]
        .values
    )
    assert np.sign(x.sum(axis=(1, 2))).tolist() == [1, -1, -1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "gibs"}, "Did you mean 'gibbs'"),
        ({"method": "block_gibbs"}, "RBM"),
        ({"method": "exact"}, "too large"),
        ({"draws": 0}, "draws"),
        ({"draws": 10**8}, "GiB"),
        ({"start": np.ones(40)}, "Markov chain method"),
        ({"method": "gibbs", "start": np.ones((3, 40))}, "one for each"),
        ({"method": "gibbs", "start": np.zeros(40)}, "takes the values"),
        ({"time_budget": 0}, "time_budget"),
    ],
)
def test_invalid_input_raises_input_error(options, message):
    with pytest.raises(fb.InputError, match=message):
        fb.sample(FERROMAGNET, **options)
