import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
from scipy import special

import foes_bayes as fb
from tests.families.external_family import SpinChain

# Too many sites to enumerate, so only the registered hooks can give exact results.
LENGTH, COUPLING = 60, 0.5
SPIN_CHAIN = SpinChain(COUPLING, LENGTH)
EQUAL_NEIGHBOR_PROBABILITY = special.expit(COUPLING)


def run_script(script, stdin=b""):
    process = subprocess.run([sys.executable, "-c", script], input=stdin, capture_output=True)
    assert process.returncode == 0, process.stderr.decode()
    return process.stdout.decode().strip()


def test_external_solver_provides_log_z_and_marginals():
    expected = np.log(2) + (LENGTH - 1) * np.log1p(np.exp(COUPLING))
    log_z = fb.log_z(SPIN_CHAIN)
    assert (log_z.method, log_z.value) == ("product over bonds", pytest.approx(expected))
    assert fb.log_z(fb.Replicated(SPIN_CHAIN, 3)).value == pytest.approx(3 * expected)
    assert fb.marginals(SPIN_CHAIN).method == "product over bonds"
    annealed_estimate = fb.log_z(SPIN_CHAIN, "ais", random_seed=1)
    assert abs(annealed_estimate.value - expected) < 4 * annealed_estimate.standard_error


@pytest.mark.parametrize(("method", "algorithm"), [("auto", "independent bonds"), ("metropolis", None)])
def test_external_family_uses_registered_or_default_sampler(method, algorithm):
    idata = fb.sample(SPIN_CHAIN, 500, method=method, random_seed=1, progressbar=False)
    x = idata.posterior["x"].values
    assert idata.attrs.get("algorithm") == algorithm
    assert (x[..., 1:] == x[..., :-1]).mean() == pytest.approx(EQUAL_NEIGHBOR_PROBABILITY, abs=0.01)


def test_external_chain_mixes_where_metropolis_does_not():
    ordered_chain = SpinChain(12.0, LENGTH)
    options = {"sweeps": 200, "mode": np.ones(LENGTH), "random_seed": 1, "progressbar": False}
    assert fb.mixing(ordered_chain, **options).mixed
    assert not fb.mixing(ordered_chain, method="metropolis", **options).mixed


def test_external_family_supports_instability_diagnostics():
    expected_lrep = COUPLING * (LENGTH - 1)
    assert fb.lrep(SPIN_CHAIN).upper == pytest.approx(expected_lrep)
    assert fb.flip_sensitivity(SPIN_CHAIN, time_budget=0).value == pytest.approx(2 * COUPLING)
    bounds = fb.lrep_of_draws(SPIN_CHAIN, {"coupling": [[1.0], [2.0]]}, seconds=0)
    assert bounds.lower == pytest.approx([LENGTH - 1, 2 * (LENGTH - 1)])
    assert fb.term_shares(SPIN_CHAIN)["share"].to_dict() == pytest.approx({"bonds": expected_lrep / LENGTH})
    assert list(fb.growth(SPIN_CHAIN).table["lower"]) == pytest.approx(
        [COUPLING * (n - 1) / n for n in (4, 8, 12)]
    )
    assert fb.psr(SPIN_CHAIN).holds

    entropy = fb.entropy(SPIN_CHAIN, random_seed=1)
    expected = (
        np.log(2)
        + (LENGTH - 1) * special.entr([EQUAL_NEIGHBOR_PROBABILITY, 1 - EQUAL_NEIGHBOR_PROBABILITY]).sum()
    )
    assert entropy.method == "exact draws"
    assert abs(entropy.value - expected) < 5 * entropy.standard_error

    short_chain = SpinChain(3.0, 8)
    modal_mass = fb.modal_set(short_chain).mass.value
    assert modal_mass == pytest.approx(special.expit(3.0) ** 7)
    assert fb.sign_reversal(short_chain).mass_after.value == pytest.approx(special.expit(-3.0) ** 7)
    assert fb.exact_mixing(SpinChain(0.0, 4)).spectral_gap.value == pytest.approx(1)


def test_audit_uses_external_family_hooks():
    data = SPIN_CHAIN.decode(SPIN_CHAIN.draw_states(50, np.random.default_rng(0)))
    audit = fb.audit(SPIN_CHAIN, data=data)
    assert audit.verdict == "stable"
    assert list(audit.term_shares.columns) == ["bonds"]
    assert list(audit.growth.table.index) == [4, 8, 12]
    assert audit.predictive_check.attrs["method"].endswith("by exact draws")
    assert "Growth with N" in audit.to_html()


def test_built_in_hooks_load_after_unpickling():
    script = (
        "import pickle, sys; function, family = pickle.load(sys.stdin.buffer); print(function(family).name);"
        "assert not {'pymc', 'matplotlib', 'foes_bayes.mrf', 'foes_bayes.elementary.hooks.audit'} & set(sys.modules)"
    )
    assert run_script(script, pickle.dumps((fb.get_exact_solver, fb.Bernoulli(0.3, 100)))) == "closed form"


def test_class_pickled_by_value_retains_hooks():
    class LocalFamily(fb.Bernoulli):
        pass

    fb.get_exact_sampler.register(LocalFamily)(lambda family, **_: ("local sampler", None))
    script = (
        "import pickle, sys, foes_bayes as fb; print(fb.get_exact_sampler(pickle.load(sys.stdin.buffer))[0])"
    )
    assert run_script(script, cloudpickle.dumps(LocalFamily(0.3, 100))) == "local sampler"
    assert fb.get_exact_sampler(fb.Bernoulli(0.3, 100))[0] == "independent sites"


def test_register_without_class_raises():
    with pytest.raises(TypeError, match="register takes classes"):
        fb.create_chain.register(lambda family: None)
