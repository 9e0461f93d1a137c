"""R-hat and the effective sample size, and every limit on them."""

import numpy as np

from ...core.arrays import Array

#: The limits for a posterior, as Vehtari et al. (2021) recommend.
MAX_POSTERIOR_R_HAT = 1.01
MIN_POSTERIOR_ESS = 400
#: The limits for chains over outcomes. Their trial runs are short, so R-hat is noisier.
MAX_SIMULATION_R_HAT = 1.05
MIN_SIMULATION_ESS_PER_CHAIN = 80
#: `sample` with ``method="auto"`` has passed a trial run, so it reports only an R-hat above this.
MAX_AUTO_SAMPLER_R_HAT = 1.2
#: Above this the chains are taken to be in different modes, which a longer run does not correct.
MULTIMODAL_R_HAT = 1.5
_MAX_FINITE_R_HAT = 1e6  # above this, the within-chain variance is rounding error


def compute_r_hat_and_ess(values: Array) -> tuple[Array, Array]:
    """Compute the rank-normalized split R-hat and the bulk effective sample size.

    Parameters
    ----------
    values
        Draws of shape (..., chain, draw). Booleans are not rank-normalized, which would have no effect.

    Returns
    -------
    r_hat, ess
        Arrays of shape (...). R-hat is NaN for one chain, and infinite for constant chains that differ.

    References
    ----------
    Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Rank-normalization, folding, and localization.
    """
    from arviz_stats.base import array_stats

    r_hat_method, ess_method = ("split", "mean") if values.dtype == bool else ("rank", "bulk")
    values = values.astype(np.float64) if values.dtype == bool else values
    with np.errstate(divide="ignore", invalid="ignore"):
        ess = np.asarray(array_stats.ess(values, method=ess_method))
        if values.shape[-2] == 1:
            return np.full(ess.shape, np.nan), ess
        r_hat = array_stats.rhat(values, method=r_hat_method)
    return np.where(r_hat > _MAX_FINITE_R_HAT, np.inf, r_hat), ess
