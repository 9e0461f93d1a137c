"""Audits of every model class. Most posteriors are synthetic, because only their structure matters."""

import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import foes_bayes as fb
from tests.example_families import count_ones_and_runs

KARATE = nx.Graph(list(nx.karate_club_graph().edges()))
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.integers(2, size=(200, 5)), columns=list("abcde"))
CLASSROOM_GRAPHS = {f"class {k}": nx.gnp_random_graph(n, 0.2, seed=k) for k, n in enumerate((10, 14, 18))}

MODEL_FACTORIES = {
    "rbm": lambda: fb.RBMModel(TABLE.mask(np.eye(200, 5, dtype=bool)), 2),
    "dbm": lambda: fb.DBMModel(TABLE, [2, 2]),
    "dbn": lambda: fb.DBNModel(TABLE, [2, 2]),
    "ising": lambda: fb.IsingModel(TABLE),
    "centered-ising": lambda: fb.IsingModel(TABLE, centered=True),
    "lattice": lambda: fb.MRFModel(np.indices((17, 17)).sum(axis=0)[None] // 3 % 2, (17, 17)),
    "potts": lambda: fb.MRFModel(np.indices((4, 4)).sum(axis=0)[None] % 3, (4, 4)),
    "bernoulli": lambda: fb.BernoulliModel(TABLE),
    "multinomial": lambda: fb.MultinomialModel(list("abcabbca")),
    "exponential": lambda: fb.ExponentialFamilyModel(count_ones_and_runs, TABLE),
    "ergm": lambda: fb.ERGMModel("edges + gwesp(fixed=FALSE)", KARATE),
    "centered": lambda: fb.CenteredERGMModel(KARATE, ["two_stars", "triangles"]),
}


def build_idata(model, blocks, chain_count=2):
    dims = {block.name: block.dims for block in model.blocks} | {"network_theta": ("network", "term")}
    variables = {
        name: (("chain", "draw", *dims[name]), values.reshape(chain_count, -1, *values.shape[1:]))
        for name, values in blocks.items()
    }
    posterior = xr.Dataset(variables)
    coords = {dim: list(labels) for dim, labels in model.coords.items() if dim in posterior.dims}
    return xr.DataTree.from_dict({"posterior": posterior.assign_coords(coords)})


@pytest.mark.parametrize("name", MODEL_FACTORIES)
def test_audit_bounds_lrep_of_each_draw(name):
    model = MODEL_FACTORIES[name]()
    blocks = {block: np.abs(values) / 20 + 0.01 for block, values in model.prior_draws(12, 0).items()}
    idata = build_idata(model, blocks)
    audit = fb.audit(model, idata, time_budget=0.05)
    assert audit.draws.sizes == {"chain": 2, "draw": 6} and sum(audit.shares.values()) == pytest.approx(1)
    lower, upper = (
        audit.draws[f"lrep_per_n_{bound_name}"].values.ravel() for bound_name in ("lower", "upper")
    )
    for k, family in list(enumerate(model.distributions(idata)))[::5]:
        single_draw_lrep = fb.lrep(family, time_budget=0.05) / family.n_sites
        assert (
            lower[k] <= single_draw_lrep.upper + 1e-9
            and single_draw_lrep.lower - 1e-9 <= upper[k] < 2 * lower[k]
        )
    exported_audit = json.loads(audit.to_json(), parse_constant=pytest.fail)
    assert exported_audit["prior"]["bounded"] and exported_audit["title"] == model.title
    assert np.all(audit.prior_draws["lrep_per_n_lower"] <= audit.prior_draws["lrep_per_n_upper"])
    assert audit.predictive_check["observed"].notna().any()
    if name in ("centered", "potts"):
        assert audit.to_html().count("<figure") == 6


def test_parameterless_model_is_stable():
    model = fb.UniformModel(list("abcabbca"))
    audit = fb.audit(model, model.fit(draws=5, chains=2, progressbar=False))
    assert audit.verdict == "stable" and audit.draws["lrep_per_n_upper"].values.tolist() == [[0] * 5] * 2
    assert "Stable" in audit.to_html()


@pytest.mark.parametrize(("adjustment", "expected_verdict"), [("stable", "stable"), ("none", "unstable")])
def test_multi_network_audit_reports_worst_verdict(adjustment, expected_verdict):
    model = fb.MultiERGMModel("edges + triangle", CLASSROOM_GRAPHS, size_adjustment=adjustment)
    blocks = model.prior_draws(20, 0) | {"network_theta": RNG.normal([-1.4, 0.05], 0.01, (20, 3, 2))}
    assert fb.audit(model, build_idata(model, blocks)).verdict == expected_verdict
    blocks["network_theta"][:5, 1, 1] = 2.0
    audit = fb.audit(model, build_idata(model, blocks))
    assert audit.shares["degenerate"] == 0.25 and audit.verdict == "degenerate"
    assert audit.networks["verdict"].tolist() == [expected_verdict, "degenerate", expected_verdict]
    network_lreps = [
        fb.lrep(model.distribution({"network_theta": blocks["network_theta"][0]}, name)).value
        for name in CLASSROOM_GRAPHS
    ]
    assert audit.draws["lrep_per_n_lower"][0, 0].item() == pytest.approx(sum(network_lreps) / (45 + 91 + 153))
    assert "class 1" in audit.reasons[0] and "class 2" in audit.to_html()


def test_fitted_karate_triangle_model_is_unstable_near_phase_boundary():
    model = fb.ERGMModel("edges + triangle", KARATE, prior=fb.NormalPrior(0, 10))
    idata = model.fit(random_seed=0, progressbar=False)
    audit = fb.audit(model, idata, cores=1)
    assert audit.verdict == "unstable" and audit.shares["degenerate"] < 0.02
    assert "would prove the model degenerate" in " ".join(audit.reasons)
    assert not audit.prior.bounded and not audit.prior.conflicts
    assert audit.to_json() == fb.audit(model, idata, cores=2).to_json()


def audit_bernoulli_posterior(prior, success_count):
    """Audit draws from the exact posterior of a log odds, computed by quadrature."""
    model, grid = fb.BernoulliModel(np.arange(400) < success_count, prior=prior), np.linspace(-6, 6, 20001)
    log_density = success_count * grid - 400 * np.logaddexp(0, grid) - (grid / prior.sigma) ** 2 / 2
    weights = np.exp(log_density - log_density.max())
    return fb.audit(model, build_idata(model, {"theta": RNG.choice(grid, 600, p=weights / weights.sum())}))


@pytest.mark.parametrize(
    ("sigma", "success_count", "expects_conflict"),
    [(10, 380, False), (0.3, 230, False), (0.3, 380, True), (0.03, 380, True), (0.03, 200, False)],
)
def test_prior_data_conflict_is_detected(sigma, success_count, expects_conflict):
    audit = audit_bernoulli_posterior(fb.NormalPrior(0, sigma), success_count)
    assert bool(audit.prior.conflicts) == expects_conflict == ("conflict" in str(audit))


def test_unconverged_chains_report_no_prior_conflict():
    model = fb.BernoulliModel(np.zeros(5), prior=fb.NormalPrior(0, 5))
    theta = np.append(np.full(200, -12.0), RNG.normal(-3, 3, 200))
    assert not fb.audit(model, build_idata(model, {"theta": theta})).prior.conflicts


def test_fixed_scale_prior_does_not_bound_rbm_lrep():
    model = fb.RBMModel(TABLE, 2, fb.NormalPrior(0, 1))
    assert not fb.audit(model, build_idata(model, model.prior_draws(4, 0))).prior.bounded


def test_invalid_model_audit_input_raises_input_error():
    model, mismatched_model = MODEL_FACTORIES["rbm"](), fb.RBMModel(TABLE, 3)
    blocks = model.prior_draws(4, 0)
    with pytest.raises(fb.InputError, match="with its fit"):
        fb.audit(model)
    with pytest.raises(fb.InputError, match="not this model's"):
        fb.audit(mismatched_model, build_idata(model, blocks))
    with pytest.raises(fb.InputError, match="its own data"):
        fb.audit(model, build_idata(model, blocks), data=TABLE)
    blocks["weights"][1, 0, 0] = np.nan
    with pytest.raises(fb.InputError, match="weights are not all finite"):
        fb.audit(model, build_idata(model, blocks))
