"""The estimate of log Z for graph distributions."""

from ...core.parallel import Seed
from ...core.quantity import Quantity
from ...diagnostics.log_z import estimate_log_z
from ..distributions.ergm import ERGM
from ..likelihood.normaliser import estimate_ergm_log_z


@estimate_log_z.register(ERGM)
def _estimate_log_z(family: ERGM, random_seed: Seed) -> Quantity:
    return estimate_ergm_log_z(family, random_seed=random_seed)
