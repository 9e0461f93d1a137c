import math
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--shared", default="../shared", help="the directory that holds the reference data")


@pytest.fixture(scope="session")
def reference_data_directory(request):
    """The reference data directory. Only tests marked `validate` may use it."""
    data_directory = Path(request.config.getoption("--shared")) / "data"
    assert data_directory.is_dir(), f"no reference data in {data_directory}: pass SHARED=<path> to make"
    return data_directory


@pytest.fixture
def no_enumeration(monkeypatch):
    """Force small models onto the code paths of large ones, so that brute force can verify those paths."""
    # Imported here, so that other tests do not load these kernels.
    from foes_bayes.algorithms.exact import enumeration
    from foes_bayes.boltzmann.bounds import rbm, rbm_flips

    original_is_feasible = enumeration.is_feasible
    monkeypatch.setattr(
        enumeration,
        "is_feasible",
        lambda distribution, max_outcomes: (
            max_outcomes >= enumeration.MAX_TABLE_ENTRIES
            and isinstance(max_outcomes, int)
            and original_is_feasible(distribution, max_outcomes)
        ),
    )
    for module in rbm, rbm_flips:
        monkeypatch.setattr(module, "estimate_visible_enumeration_seconds", lambda *_: math.inf)
