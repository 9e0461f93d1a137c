"""Proposition 3.2: how the LREP of an RBM's visible units relates to that of its joint distribution."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..core.errors import InputError
from ..core.quantity import Quantity
from ..diagnostics.lrep import lrep
from .distributions.rbm import RBM, JointRBM

# At this multiple of the parameters, log 2cosh z is |z| to within 1e-12 of their scale.
_ZERO_TEMPERATURE_SCALE = 1e12


@dataclass(frozen=True)
class RBMBounds:
    """The quantities of Proposition 3.2, each exact or a proved interval. None is divided by N.

    Attributes
    ----------
    visible, joint
        The LREP of the visible units, and of both layers.
    a_n
        The range over visible outcomes of the joint log weight maximised over hidden outcomes. It is within
        ``n_hidden * log(2)`` of `visible`.
    b_n, c_n
        The largest and the smallest value over hidden outcomes of ``sum(abs(visible_bias + weights @ h))``.
    visible_l1, hidden_l1, weights_l1
        The L1 norm of each block.
    n_visible, n_hidden
        The sizes of the layers.
    """

    visible: Quantity
    joint: Quantity
    a_n: Quantity
    b_n: Quantity
    c_n: Quantity
    visible_l1: float
    hidden_l1: float
    weights_l1: float
    n_visible: int
    n_hidden: int

    @property
    def visible_constant(self) -> float:
        """The minimum C of the L1 condition for the visible units, whose LREP/N is at most 2C."""
        return (self.visible_l1 + self.weights_l1) / self.n_visible

    @property
    def joint_constant(self) -> float:
        """The minimum C of the L1 condition for both layers, whose LREP is at most 2CN."""
        return self.visible_constant + self.hidden_l1 / self.n_visible

    def to_frame(self) -> pd.DataFrame:
        """Return each quantity's proved bounds, divided by the number of visible units."""
        quantities = {
            "LREP, visible": self.visible,
            "LREP, joint": self.joint,
            "A_N": self.a_n,
            "B_N": self.b_n,
            "C_N": self.c_n,
        }
        intervals = {name: (quantity.lower, quantity.upper) for name, quantity in quantities.items()} | {
            "L1, visible biases": (self.visible_l1,) * 2,
            "L1, hidden biases": (self.hidden_l1,) * 2,
            "L1, weights": (self.weights_l1,) * 2,
        }
        return pd.DataFrame.from_dict(intervals, orient="index", columns=["lower", "upper"]) / self.n_visible


def rbm_bounds(rbm: RBM, *, time_budget: float | None = None) -> RBMBounds:
    """Compute A_N, B_N, C_N, the joint and visible LREP, and the L1 norms of Proposition 3.2.

    Parameters
    ----------
    rbm
        An RBM, or its joint distribution.
    time_budget
        Seconds for tightening the intervals of a large RBM, as in `lrep`.
    """
    rbm = rbm.marginal if isinstance(rbm, JointRBM) else rbm
    if not isinstance(rbm, RBM):
        raise InputError(
            f"Proposition 3.2 is about RBMs, but rbm is {rbm!r}. See term_shares for other families."
        )
    visible_bias, hidden_bias, weights = rbm.visible_bias, rbm.hidden_bias, rbm.weights
    time_budget_per_lrep = None if time_budget is None else time_budget / 4
    scale = _ZERO_TEMPERATURE_SCALE / max(
        np.abs(np.concatenate([visible_bias, hidden_bias, weights.ravel()])).max(), 1e-100
    )
    a_n = (
        lrep(
            RBM(scale * visible_bias, scale * hidden_bias, scale * weights), time_budget=time_budget_per_lrep
        )
        / scale
    )
    if rbm.n_hidden:
        transposed_lrep = lrep(
            RBM(np.zeros_like(hidden_bias), scale * visible_bias, scale * weights.T),
            time_budget=time_budget_per_lrep,
        )
        b_n, c_n = transposed_lrep.highest / scale, transposed_lrep.lowest / scale
    else:
        b_n = c_n = Quantity.exactly(math.fsum(np.abs(visible_bias)), "closed form")
    a_n, b_n, c_n = (replace(quantity, details={}) for quantity in (a_n, b_n, c_n))
    visible_lrep = lrep(rbm, time_budget=time_budget_per_lrep)
    joint_lrep = lrep(rbm.joint(), time_budget=time_budget_per_lrep)
    visible_l1, hidden_l1, weights_l1 = (
        float(np.abs(block).sum()) for block in (visible_bias, hidden_bias, weights)
    )
    return RBMBounds(
        visible_lrep, joint_lrep, a_n, b_n, c_n, visible_l1, hidden_l1, weights_l1, *weights.shape
    )
