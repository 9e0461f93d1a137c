import networkx as nx
import numpy as np
import pytest
from scipy import stats

import foes_bayes as fb


def test_mcmle_error_matches_std_over_seeds():
    # A dense phase dominates a fraction of a standard error from the estimate.
    graph = nx.florentine_families_graph()
    graph.add_node("Pucci")
    tables = [fb.mcmle("edges + triangle", graph, random_seed=seed, cores=1) for seed in range(10)]
    empirical_std = np.std([table["estimate"] for table in tables], axis=0, ddof=1)
    reported_std = np.sqrt(np.mean([table["monte_carlo_error"] ** 2 for table in tables], axis=0))
    min_ratio, max_ratio = np.sqrt(stats.chi2(9).ppf([0.0005, 0.9995]) / 9)
    assert (min_ratio < empirical_std / reported_std).all() and (
        empirical_std / reported_std < max_ratio
    ).all()


@pytest.mark.parametrize("budget", [1e4, 1e5])
def test_partial_result_reports_nan_errors(budget):
    model = fb.ERGMModel("edges + gwesp(0.25)", nx.Graph(nx.karate_club_graph().edges()))
    with pytest.raises(fb.AccuracyError) as exception_info:
        model.fit(draws=50, budget=budget, random_seed=1, progressbar=False)
    attrs = exception_info.value.partial.attrs
    assert np.isnan(attrs["simulation_error"]) and np.isnan(attrs["log_z_error"])
