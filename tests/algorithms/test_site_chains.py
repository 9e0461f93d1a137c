import numpy as np
import pytest

import foes_bayes as fb
from foes_bayes.algorithms.exact import enumeration
from foes_bayes.algorithms.mcmc.single_site import anneal_sites
from foes_bayes.algorithms.mcmc.site_chains import SiteChain, TemperedChain
from foes_bayes.core import chunking
from tests.example_families import EXAMPLE_FAMILIES, enumerate_log_weights


@pytest.mark.parametrize("move_options", [{}, {"metropolis": True}, {"jumps": True}], ids=str)
@pytest.mark.parametrize("beta", [0.0, -0.5, 2.0])
def test_chain_targets_tempered_weights(beta, move_options):
    family = EXAMPLE_FAMILIES["custom"]
    states, exact_log_weights = enumerate_log_weights(family)
    chain = SiteChain(family, states[0], np.random.default_rng(0), beta=beta, **move_options)
    drawn_states, log_weights = chain.run(20_000)
    np.testing.assert_allclose(
        log_weights, exact_log_weights[enumeration.encode_indices(family, drawn_states)], atol=1e-9
    )
    batch_means = log_weights.reshape(50, -1).mean(axis=1)
    expected = np.average(exact_log_weights, weights=np.exp(beta * exact_log_weights))
    assert abs(batch_means.mean() - expected) < 4 * batch_means.std() / np.sqrt(50)


def test_draws_are_independent_of_chunk_size(monkeypatch):
    def run_chain():
        chain = TemperedChain(EXAMPLE_FAMILIES["ising"], np.zeros(6), np.random.default_rng(1))
        chain.burn(100)
        return chain.run(90, thin=7)[0]

    expected = run_chain()
    monkeypatch.setattr(chunking, "_TARGET_CHUNK_SECONDS", 0.0)
    assert (run_chain() == expected).all()


def test_adapted_ladder_has_even_rejection_rates_and_round_trips():
    ferromagnet = fb.Ising(np.zeros(40), 0.1 * (1 - np.eye(40)))
    chain = TemperedChain(ferromagnet, np.zeros(40), np.random.default_rng(2))
    chain.burn(2000)
    chain.run(2000)
    assert chain.betas[[0, -1]].tolist() == [0, 1]
    assert abs(chain.rejection_rates - 0.3).max() < 0.2
    assert chain.round_trips > 20


def test_mean_annealing_ratio_matches_normalizer_ratio():
    family, rng = EXAMPLE_FAMILIES["ising"], np.random.default_rng(3)
    rule = family.site_rule()
    rule_arguments, betas = (rule.compiled, rule.reals, rule.integers), np.linspace(0, 1, 6)
    initial_states = rng.integers(2, size=(4000, 6))
    ratios = np.exp(
        [
            anneal_sites(*rule_arguments, x, family.cardinalities, rule.work_size, betas, rng)
            for x in initial_states
        ]
    )
    expected = np.exp(enumerate_log_weights(family)[1]).mean()
    assert abs(ratios.mean() - expected) < 4 * ratios.std() / np.sqrt(len(ratios))
