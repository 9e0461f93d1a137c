"""The convex hypertree bound on log Z, in its weighted mini-bucket form."""

from ...core.arrays import validate_integer
from ...core.quantity import Quantity
from ...families.marginals import Marginals
from ..bounds.mini_buckets import MAX_MINI_BUCKET_ENTRIES, MiniBuckets
from ..distributions.mrf import MRF
from ..exact.elimination import Elimination, build_junction_tree


def compute_hypertree_bound(mrf: MRF, width: int | None = None, iterations: int | None = None) -> Quantity:
    """Bound log Z with cliques of ``width + 1`` sites. A factor with more sites is not split."""
    factors = mrf.free_factors
    if width is not None:
        clique_size = min(validate_integer("width", width) + 1, 28)
        tree = build_junction_tree(
            factors,
            min(
                MAX_MINI_BUCKET_ENTRIES,
                factors.n_sites * float(factors.cardinalities.max()) ** clique_size + 1,
            ),
        )
        if tree is not None and tree.width <= width:
            log_z, site_marginals = (elimination := Elimination(mrf, tree)).compute_marginals()
            marginals = Marginals(site_marginals, mrf.cardinalities, elimination.method, exact=True)
            return Quantity.exactly(
                log_z, elimination.method, marginals=marginals, width=tree.width, history=[log_z]
            )
    buckets = MiniBuckets.from_factors(factors, width)
    evaluation_count = (
        buckets.max_evaluations if iterations is None else validate_integer("iterations", iterations, 0)
    )
    history, is_exact = buckets.tighten_bound(evaluation_count), not buckets.is_split
    method = f"weighted mini-bucket upper bound of width {buckets.tree.width}"
    site_marginals = mrf.with_observed_marginals(buckets.evaluate_bound(buckets.parameters).site_marginals)
    marginals = Marginals(
        site_marginals, mrf.cardinalities, method.replace("upper bound", "beliefs"), exact=is_exact
    )
    details = {"marginals": marginals, "width": buckets.tree.width, "history": history}
    return Quantity(
        history[-1], history[-1] if is_exact else -float("inf"), history[-1], method, None, details
    )
