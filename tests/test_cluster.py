import os
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from distributed import Client

import foes_bayes as fb
from foes_bayes.core import parallel

pytestmark = pytest.mark.filterwarnings("ignore::foes_bayes.core.errors.Notice")


@pytest.fixture(scope="module")
def client():
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        yield client


def test_fit_audit_and_map_are_identical_across_cores_and_cluster(client):
    def run_analysis(**worker_options):
        model = fb.ERGMModel("edges + triangle", nx.florentine_families_graph())
        idata = model.fit(100, chains=2, random_seed=1, progressbar=False, **worker_options)
        stability_map = fb.stability_map(next(model.distributions(idata)), **worker_options)
        return idata.posterior, fb.audit(model, idata, **worker_options).draws, stability_map

    with fb.workers(cores=1):
        expected = run_analysis()
    for worker_options in {"cores": 2}, {"client": client}:
        for actual, expected_result in zip(run_analysis(**worker_options), expected, strict=True):
            assert actual.equals(expected_result)
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > 0


def test_calibration_ranks_are_identical_on_cluster(client):
    model = fb.ERGMModel("edges + triangle", nx.path_graph(5), fb.NormalPrior(0, 1))
    initial_task_count = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
    local_result, cluster_result = (
        fb.calibrate(model, 4, random_seed=0, **worker_options) for worker_options in ({}, {"client": client})
    )
    assert local_result.ranks.equals(cluster_result.ranks)
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) == initial_task_count + 4


def test_worker_failure_does_not_change_results(client, tmp_path):
    def draw_or_exit(rng, marker_path):
        value = rng.random()
        if marker_path and not Path(marker_path).exists():
            Path(marker_path).touch()
            os._exit(1)
        return value

    marker_path = tmp_path / "died"
    with fb.workers(client=client):
        actual = parallel.run_tasks(
            draw_or_exit,
            [
                (rng, marker_path if i == 5 else None)
                for i, rng in enumerate(parallel.spawn_generators(0, 12))
            ],
        )
    assert marker_path.exists()
    np.testing.assert_array_equal(actual, [rng.random() for rng in parallel.spawn_generators(0, 12)])
