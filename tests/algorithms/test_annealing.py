import numpy as np
import pytest

import foes_bayes as fb
from foes_bayes.algorithms.annealing.importance_sampling import estimate_log_z_by_annealing
from foes_bayes.algorithms.exact import enumeration
from foes_bayes.boltzmann.exact import solver
from foes_bayes.mrf.distributions.conversions import convert_to_potts
from tests.boltzmann.cases import create_machine
from tests.example_families import EXAMPLE_FAMILIES


def assert_estimate_matches(estimate, expected):
    assert not estimate.exact
    assert estimate.lower == -np.inf
    assert estimate.standard_error < 0.08
    assert abs(estimate.value - expected) <= 4 * estimate.standard_error + 1e-6
    assert abs(estimate.reverse.value - expected) <= 5 * estimate.reverse.standard_error + 0.1


@pytest.mark.parametrize("scale", [0.5, 3])
@pytest.mark.parametrize(
    ("family_class", "layer_sizes"), [(fb.RBM, (20, 10)), (fb.DBM, (8, 6, 4)), (fb.DBN, (8, 6, 4))]
)
def test_annealing_matches_exact_log_z_of_boltzmann_machines(family_class, layer_sizes, scale):
    family = create_machine(family_class, layer_sizes, scale)
    assert_estimate_matches(estimate_log_z_by_annealing(family, random_seed=1), solver.compute_log_z(family))


@pytest.mark.parametrize("name", EXAMPLE_FAMILIES)
def test_annealing_matches_enumerated_log_z(name):
    assert_estimate_matches(
        estimate_log_z_by_annealing(EXAMPLE_FAMILIES[name], runs=64, tolerance=0.05, random_seed=1),
        enumeration.compute_log_z(EXAMPLE_FAMILIES[name]),
    )


def test_annealing_handles_restrictive_hard_constraints():
    equality_factor = np.array([[1.0, 0.0], [0.0, 1.1]])
    family = fb.MRF([2] * 18, [((i, i + 1), equality_factor) for i in range(17)])
    assert_estimate_matches(
        estimate_log_z_by_annealing(family, tolerance=0.05, random_seed=1), np.log(1 + 1.1**17)
    )


def test_annealing_is_independent_of_core_count():
    family, estimates = create_machine(fb.RBM, (8, 4)), []
    for cores in 1, 2:
        with fb.workers(cores):
            estimates.append(estimate_log_z_by_annealing(family, random_seed=3))
    assert estimates[0] == estimates[1]


def test_annealing_with_too_few_steps_raises():
    with pytest.raises(fb.AccuracyError, match="Raise steps") as exc_info:
        estimate_log_z_by_annealing(create_machine(fb.RBM, (200, 100), 1.0), steps=32, random_seed=1)
    assert exc_info.value.partial.forward.value < exc_info.value.partial.reverse.value


def test_potts_conversion_preserves_log_weights_or_returns_none():
    rng, edges = np.random.default_rng(0), fb.grid_edges((3, 3))
    binary_field = fb.MRF.pairwise(rng.random((9, 2)), edges, rng.random((12, 2, 2)))
    potts_field = fb.MRF.potts(edges, 3, rng.normal(size=12), rng.normal(size=(9, 3)))
    for field in (
        binary_field,
        potts_field,
        potts_field.given({4: 1}).unobserved(),
        fb.Ising.from_edges(np.ones(9), edges, -0.3),
    ):
        unary, pairs, couplings, constant = convert_to_potts(field)
        x = rng.integers(field.cardinalities, size=(50, field.n_sites))
        actual = (
            np.take_along_axis(unary, x.T, 1).sum(0) + (x[:, pairs[:, 0]] == x[:, pairs[:, 1]]) @ couplings
        )
        np.testing.assert_allclose(actual + constant, field.log_weight(field.decode(x)), atol=1e-12)
    assert convert_to_potts(fb.MRF.pairwise(np.ones((9, 3)), edges, rng.random((12, 3, 3)))) is None
    assert convert_to_potts(binary_field.given({0: 1})) is None


@pytest.mark.parametrize("state_count", [2, 3])
def test_grid_annealing_matches_variable_elimination(state_count):
    rng, edges = np.random.default_rng(state_count), fb.grid_edges((7, 9))
    field = fb.MRF.potts(
        edges, state_count, rng.normal(0.3, 1, len(edges)), rng.normal(size=(63, state_count))
    )
    estimate = fb.log_z(field, "ais", runs=100, random_seed=0)
    assert abs(estimate.value - fb.log_z(field, "exact").value) < 4 * estimate.standard_error < 0.25
