"""Time PGMax's sum-product on a grid. Run by bench_propagation with the Python that has PGMax."""

import sys
import time

import jax
import numpy as np
from pgmax import fgraph, fgroup, infer, vgroup

arrays, sweep_count = np.load(sys.argv[1]), int(sys.argv[2])
unary, edges, tables = arrays["unary"], arrays["edges"], arrays["tables"]
variables = vgroup.NDVarArray(num_states=unary.shape[1], shape=unary.shape[:1])
graph, sites = fgraph.FactorGraph(variable_groups=variables), variables[:]
graph.add_factors(
    fgroup.PairwiseFactorGroup([[sites[i], sites[j]] for i, j in edges], log_potential_matrix=tables)
)
solver = infer.build_inferer(graph.bp_state, backend="bp")


@jax.jit
def compute_marginals(evidence):
    state = solver.run(
        solver.init(evidence_updates={variables: evidence}), sweep_count, damping=0.0, temperature=1.0
    )
    return infer.get_marginals(solver.get_beliefs(state))[variables]


site_marginals, seconds = np.asarray(compute_marginals(unary)), []
for _ in range(3):
    start_time = time.process_time()
    compute_marginals(unary).block_until_ready()
    seconds.append(time.process_time() - start_time)
np.savez(sys.argv[1], marginals=site_marginals, seconds=min(seconds))
