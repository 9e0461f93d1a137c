"""Site rules of the deep families."""

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array
from ...families.base import CHANGE, MOVE
from ...mrf.distributions.spins import log2cosh


@kernel(allocates=False)
def _update_logsumexp(max_term: float, scaled_sum: float, log_term: float) -> tuple[float, float]:
    """Add a term to a running log-sum-exp, which is ``max_term + log(scaled_sum)``."""
    if log_term > max_term:
        return log_term, scaled_sum * np.exp(max_term - log_term) + 1.0
    return max_term, scaled_sum + np.exp(log_term - max_term)


def evaluate_mixture_rule(
    request: int, reals: Array, integers: Array, work: Array, x: Array, site: int, state: int
) -> float:
    """Evaluate the site rule of a spin mixture. The workspace holds each component's log weight, then the total."""
    component_count = integers[0]
    spin_change, row_offset = 2.0 * (state - x[site]), (1 + site) * component_count
    if request == MOVE:
        for k in range(component_count):
            work[k] += spin_change * reals[row_offset + k]
    elif request != CHANGE:
        for k in range(component_count):
            work[k] = reals[k]
        for i in range(len(x)):
            for k in range(component_count):
                work[k] += (2 * x[i] - 1) * reals[(1 + i) * component_count + k]
    trial_change, max_term, scaled_sum = spin_change if request == CHANGE else 0.0, -np.inf, 0.0
    for k in range(component_count):
        max_term, scaled_sum = _update_logsumexp(
            max_term, scaled_sum, work[k] + trial_change * reals[row_offset + k]
        )
    if request == CHANGE:
        return max_term + np.log(scaled_sum) - work[component_count]
    work[component_count] = max_term + np.log(scaled_sum)
    return 0.0 if request == MOVE else work[component_count]


def evaluate_rbm_mixture_rule(
    request: int, reals: Array, integers: Array, work: Array, x: Array, site: int, state: int
) -> float:
    """Evaluate the site rule of RBMs mixed over hidden biases. The workspace holds hidden fields, then the total."""
    n_visible, n_hidden, component_count = len(x), integers[0], integers[1]
    spin_change = 2.0 * (state - x[site])
    row_offset = n_visible + site * n_hidden
    components_offset = n_visible + n_visible * n_hidden
    linear_term = 0.0
    if request == MOVE:
        for j in range(n_hidden):
            work[j] += spin_change * reals[row_offset + j]
    elif request != CHANGE:
        for j in range(n_hidden):
            work[j] = 0.0
        for i in range(n_visible):
            linear_term += (2 * x[i] - 1) * reals[i]
            for j in range(n_hidden):
                work[j] += (2 * x[i] - 1) * reals[n_visible + i * n_hidden + j]
    trial_change, max_term, scaled_sum = spin_change if request == CHANGE else 0.0, -np.inf, 0.0
    for component_start in range(
        components_offset, components_offset + component_count * (n_hidden + 1), n_hidden + 1
    ):
        log_term = reals[component_start + n_hidden]
        for j in range(n_hidden):
            log_term += log2cosh(reals[component_start + j] + work[j] + trial_change * reals[row_offset + j])
        max_term, scaled_sum = _update_logsumexp(max_term, scaled_sum, log_term)
    if request == CHANGE:
        return spin_change * reals[site] + max_term + np.log(scaled_sum) - work[n_hidden]
    work[n_hidden] = max_term + np.log(scaled_sum)
    return 0.0 if request == MOVE else linear_term + work[n_hidden]


def evaluate_joint_dbn_rule(
    request: int, reals: Array, integers: Array, work: Array, x: Array, site: int, state: int
) -> float:
    """Evaluate the site rule of a joint DBN. The workspace holds each unit's field from its parents, bias included.

    ``integers`` is the number of hidden layers, the first site of each layer and N, then where each matrix starts.
    """
    depth = integers[0]
    directed_site_count = integers[depth]  # the sites below the top RBM
    if request != CHANGE and request != MOVE:
        for i in range(len(x)):
            work[i] = reals[i]
        for layer in range(depth):
            layer_start = integers[1 + layer]
            parent_start = integers[2 + layer]
            parent_stop = integers[3 + layer]
            for i in range(layer_start, parent_start):
                row_offset = (
                    integers[3 + depth + layer]
                    + (i - layer_start) * (parent_stop - parent_start)
                    - parent_start
                )
                for j in range(parent_start, parent_stop):
                    work[i] += reals[row_offset + j] * (2 * x[j] - 1)
        log_weight = 0.0
        for i in range(len(x)):
            log_weight += (2 * x[i] - 1) * work[i] - (log2cosh(work[i]) if i < directed_site_count else 0.0)
        return log_weight
    spin_change, layer = 2.0 * (state - x[site]), 0
    while site >= integers[2 + layer]:
        layer += 1
    log_weight_change = spin_change * work[site]
    if layer > 0:
        layer_start, parent_start, parent_stop = integers[layer], integers[1 + layer], integers[2 + layer]
        for i in range(layer_start, parent_start):
            field_change = (
                spin_change
                * reals[
                    integers[2 + depth + layer]
                    + (i - layer_start) * (parent_stop - parent_start)
                    + site
                    - parent_start
                ]
            )
            if request == MOVE:
                work[i] += field_change
                continue
            log_weight_change += (2 * x[i] - 1) * field_change
            if i < directed_site_count:
                log_weight_change -= log2cosh(work[i] + field_change) - log2cosh(work[i])
    return log_weight_change if request == CHANGE else 0.0
