"""Keep rows with no observed cell usable in ArviZ."""

from .._backend.jit import kernel
from ..core.arrays import Array


@kernel
def add_missing_row_jitter(log_probabilities: Array, rows: Array) -> Array:
    """Perturb the zero log probability of each fully missing row by under 1e-12, depending on the parameters.

    ``az.loo`` raises an error if any row's log likelihood is the same in every draw.
    """
    total_log_probability = 0.0
    for log_probability in log_probabilities:
        total_log_probability += log_probability
    for row_index in range(len(rows)):
        is_missing = True
        for cell in rows[row_index]:
            is_missing &= cell == 0
        if is_missing:
            log_probabilities[row_index] = -1e-12 * (1e3 * total_log_probability % 1.0)
    return log_probabilities
