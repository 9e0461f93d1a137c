"""The maximum log weight of an Ising distribution. The minimum is the maximum at the negated parameters."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import ArpackNoConvergence, eigsh

from ...algorithms.optimization.branch_and_bound import run_branch_and_bound
from ...algorithms.optimization.maximization import MaximizationState, SolverSteps, create_solved_maximization
from ...algorithms.optimization.simulated_annealing import Annealer
from ...core.arrays import Array
from ..distributions.ising import Ising
from .ising_kernels import run_mixing_sweeps, run_nested_search

#: Up to this many couplings per spin, a model counts as sparse.
MAX_SPARSE_MEAN_DEGREE = 12
_MAX_SEMIDEFINITE_SPINS = 6000
_MAX_NESTED_SEARCH_SPINS, _MAX_BRANCHING_SPINS, _MAX_FULL_SPECTRUM_SPINS = 100, 500, 500
_SECONDS_PER_NODE = 2.5e-8


def build_bordered_matrix(fields: Array, couplings: Array) -> Array:
    """Write the fields as couplings to one more spin, the last."""
    n = len(fields)
    matrix = np.zeros((n + 1, n + 1))
    matrix[:n, :n], matrix[n, :n], matrix[:n, n] = couplings, fields, fields
    return matrix


class NestedSearch:
    """Resumable exact branch and bound on a matrix from `build_bordered_matrix`."""

    def __init__(self, matrix: Array) -> None:
        n = len(matrix)
        # Branch first on the spins with the largest coupling norm.
        self._order = np.argsort(np.square(matrix).sum(axis=1), kind="stable")
        self._matrix = matrix[self._order[:, None], self._order]
        self._optima, self._incumbent, self._cursor = np.zeros(n + 1), np.ones(n), np.array([2, 0])
        self._stack = (np.zeros(n), np.zeros((n, n)), np.zeros(n))

    def advance_search(self, seconds: float) -> MaximizationState | None:
        """Search for about ``seconds``. Return the maximum, or None if the search is incomplete."""
        max_nodes = int(seconds / _SECONDS_PER_NODE)
        run_nested_search(self._matrix, self._optima, self._incumbent, *self._stack, self._cursor, max_nodes)
        if self._cursor[0] <= len(self._matrix):
            return None
        spins = np.empty_like(self._incumbent)
        spins[self._order] = self._incumbent
        return create_solved_maximization(self._optima[-1], _convert_to_states(spins), "branch and bound")


def _convert_to_states(spins: Array) -> Array:
    return (spins[:-1] * spins[-1] > 0).astype(np.int64)


def create_ising_maximizer(distribution: Ising, sign: float, seconds: float) -> MaximizationState:
    """Start the maximisation of ``sign`` times the log weight."""
    n, couplings = distribution.n_sites, distribution.sparse_couplings
    maximization = MaximizationState(
        granularity=_compute_granularity(np.concatenate([distribution.fields, couplings.data]))
    )

    def propose(states: Array) -> float:
        spins = 2.0 * states - 1
        return maximization.update_incumbent(
            sign * spins @ (distribution.fields + couplings @ spins / 2), states
        )

    annealer = Annealer(
        distribution.site_rule(), distribution.cardinalities, sign, 2e-8 * n + 3e-10 * couplings.nnz
    )
    for start in (sign * distribution.fields > 0, np.zeros(n), np.ones(n)):
        propose(annealer.optimize_locally(start, 10))
    maximization.update_upper_bound(
        np.abs(distribution.fields).sum() + np.abs(couplings.data).sum() / 2, "L1 bound"
    )
    maximization.solvers = [annealer.search(maximization.witness, propose)]
    if n <= _MAX_SEMIDEFINITE_SPINS and (
        couplings.nnz > MAX_SPARSE_MEAN_DEGREE * n or _estimate_certificate_seconds(n) < seconds / 4
    ):
        maximization.solvers.append(
            _bound_by_semidefinite_relaxation(
                maximization,
                distribution,
                sign,
                lambda states: propose(annealer.optimize_locally(states, 10)),
            )
        )
    if n <= _MAX_NESTED_SEARCH_SPINS:
        maximization.solvers.append(
            _run_nested_search(maximization, _build_signed_matrix(distribution, sign))
        )
    return maximization


def _build_signed_matrix(distribution: Ising, sign: float) -> Array:
    matrix = build_bordered_matrix(distribution.fields, distribution.sparse_couplings.toarray())
    matrix *= sign
    return matrix


def _compute_granularity(parameters: Array) -> float:
    """Return the step between log weights if all parameters are multiples of the smallest, else 0."""
    magnitudes = np.abs(parameters[parameters != 0])
    if len(magnitudes) == 0:
        return 0.0
    multiples = magnitudes / magnitudes.min()
    are_integer_multiples = multiples.max() < 1e6 and np.abs(multiples - multiples.round()).sum() < 1e-11
    return 2 * float(magnitudes.min()) if are_integer_multiples else 0.0


def _run_nested_search(maximization: MaximizationState, matrix: Array) -> SolverSteps:
    search, seconds = NestedSearch(matrix), 1e-4
    while True:
        yield seconds
        if (solution := search.advance_search(seconds)) is not None:
            maximization.update_incumbent(solution.value, solution.witness)
            maximization.update_upper_bound(solution.upper, solution.bound_method)
            return
        seconds = min(2 * seconds, 0.05)


def _compress_rows(matrix: Array) -> tuple[Array, Array, Array]:
    """Return compressed rows for `run_mixing_sweeps`. Dense rows need no column indices."""
    n = len(matrix)
    if n <= _MAX_BRANCHING_SPINS or np.count_nonzero(matrix) > n * n / 8:
        return np.arange(n + 1) * n, np.empty(0, dtype=np.int64), matrix.ravel()
    rows = sparse.csr_array(matrix)
    return rows.indptr.astype(np.int64), rows.indices.astype(np.int64), rows.data


def _bound_by_semidefinite_relaxation(
    maximization: MaximizationState, distribution: Ising, sign: float, propose: Callable[[Array], float]
) -> SolverSteps:
    n = distribution.n_sites + 1
    rng = np.random.default_rng(0)
    nonzero_count = distribution.sparse_couplings.nnz
    rank = min(2 + int(np.sqrt(n)), 16)
    sweep_seconds = rank * (1.5e-8 * n + min(1.2e-10 * n * n, 8e-10 * nonzero_count))
    certificate_seconds = _estimate_certificate_seconds(n)
    # The first round of a dense model is exempt from the budget, or only the L1 bound would be available.
    is_budgeted = nonzero_count <= MAX_SPARSE_MEAN_DEGREE * n
    yield is_budgeted * 5e-9 * n * n
    matrix = _build_signed_matrix(distribution, sign)
    rows, vectors, multipliers = _compress_rows(matrix), rng.standard_normal((rank, n)), np.empty(n)
    vectors /= np.linalg.norm(vectors, axis=0)
    initial_sweeps = int(np.clip(certificate_seconds / sweep_seconds, 10, 100))
    for sweep_count in (initial_sweeps, 3 * initial_sweeps, 10 * initial_sweeps):
        chunk_sweeps = max(1, min(sweep_count, int(0.3 / sweep_seconds)))
        for _ in range(0, sweep_count, chunk_sweeps):
            yield is_budgeted * chunk_sweeps * sweep_seconds
            run_mixing_sweeps(*rows, vectors, multipliers, chunk_sweeps)
        yield is_budgeted * certificate_seconds
        maximization.update_upper_bound(_compute_dual_bound(matrix, multipliers), "semidefinite bound")
        propose(_convert_to_states(np.sign(rng.standard_normal(rank) @ vectors)))
        is_budgeted = True

    def relax_node(node: Array, initial_vectors: Array) -> tuple[float, int, Array]:
        # The fixed spins merge with the last one, which is +1.
        free_indices = np.flatnonzero(node == 0)
        fields = matrix @ node
        constant, retained_indices = fields @ node / 2, np.append(free_indices, n - 1)
        submatrix = build_bordered_matrix(fields[free_indices], matrix[free_indices[:, None], free_indices])
        subproblem_vectors = np.ascontiguousarray(initial_vectors[:, retained_indices])
        if len(free_indices) <= 24 and (solution := NestedSearch(submatrix).advance_search(1.0)) is not None:
            states = _convert_to_states(node)
            states[free_indices] = solution.witness
            maximization.update_incumbent(constant + solution.value, states)
            return -np.inf, 0, initial_vectors
        run_mixing_sweeps(*_compress_rows(submatrix), subproblem_vectors, multipliers, 20)
        initial_vectors = initial_vectors.copy()
        initial_vectors[:, retained_indices] = subproblem_vectors
        branching_scores = multipliers[: len(free_indices)] * (
            1.01 - np.abs(subproblem_vectors[:, -1] @ subproblem_vectors[:, :-1])
        )
        return (
            constant + _compute_dual_bound(submatrix, multipliers[: len(retained_indices)]),
            free_indices[branching_scores.argmax()],
            initial_vectors,
        )

    if n <= _MAX_BRANCHING_SPINS:
        root_node = np.zeros(n, dtype=np.int8)
        root_node[-1] = 1
        yield from run_branch_and_bound(
            maximization,
            relax_node,
            [(maximization.upper, root_node, vectors)],
            20 * sweep_seconds + 2 * certificate_seconds,
        )


def _estimate_certificate_seconds(n: int) -> float:
    return 1e-4 + n**2 * (2e-8 + n * 1e-11)


def _compute_dual_bound(matrix: Array, multipliers: Array) -> float:
    """Bound x'Jx / 2 by s sum(d) / 2, where s is such that s diag(d) - J has no negative eigenvalue."""
    multipliers = np.maximum(multipliers, 1e-9 * multipliers.max() + 1e-150)
    scale = multipliers**-0.5
    scaled_matrix = matrix * scale
    scaled_matrix *= scale[:, None]
    return _bound_max_eigenvalue(scaled_matrix) * multipliers.sum() / 2


def _bound_max_eigenvalue(matrix: Array) -> float:
    n = len(matrix)
    if n <= _MAX_FULL_SPECTRUM_SPINS:
        return float(np.linalg.eigvalsh(matrix)[-1])
    # Lanczos only estimates the maximum eigenvalue. A successful Cholesky factorisation proves the bound.
    operator = sparse.csr_array(matrix) if np.count_nonzero(matrix) < n * n / 8 else matrix
    start = np.random.default_rng(0).standard_normal(n)
    try:
        eigenvalue_estimate = eigsh(
            operator, 1, which="LA", v0=start, tol=1e-2, maxiter=10, return_eigenvectors=False
        )[0]
    except ArpackNoConvergence:
        eigenvalue_estimate = 1.0
    for margin in (1.005, 1.03, 1.2, 2.0):
        shifted_matrix = -matrix
        np.fill_diagonal(shifted_matrix, margin * eigenvalue_estimate)
        if linalg.lapack.dpotrf(shifted_matrix.T, overwrite_a=True, clean=False)[1] == 0:
            return float(margin * eigenvalue_estimate)
    return np.inf


def create_ising_flip_maximizer(fields: Array, couplings: sparse.csr_array) -> MaximizationState:
    """Return the maximum change across one flip, attained when all neighbours' terms have the field's sign."""
    max_abs_fields = np.abs(fields) + abs(couplings).sum(axis=1)
    site = int(max_abs_fields.argmax())
    spin = 1 if fields[site] >= 0 else -1
    states = (spin * couplings[[site]].toarray()[0] > 0).astype(np.int64)
    states[site] = spin > 0
    return create_solved_maximization(
        2 * max_abs_fields[site], (states, site, 1 - states[site]), "closed form"
    )
