"""Check whether the prior bounds LREP/N, and detect prior-data conflict."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from ..bayes.priors.base import Prior
from ..bayes.priors.block import Block
from ..core.arrays import Array

if TYPE_CHECKING:
    from ..bayes.model import Model

_FALSE_POSITIVE_RATE = 0.001
_MAX_PRIOR_VALUES = 2 * 10**6
_MIN_VARIANCE_REDUCTION = 0.05
_BATCH_COUNT = 8


@dataclass(frozen=True)
class PriorCheck:
    """The audit's results for the prior.

    Attributes
    ----------
    lrep_bound
        A proved bound on the prior mean of LREP/N at this size; infinite if none is known.
    scales_with_n
        Whether every block's scale shrinks with the size of the model.
    bounded
        Whether the prior's mean LREP/N stays bounded as N grows: by that scaling, or because no term grows.
    conflicts
        A sentence for each block whose posterior mean conflicts with the prior.
    """

    lrep_bound: float
    scales_with_n: bool
    bounded: bool
    conflicts: list[str]

    @property
    def scaling(self) -> str:
        """A sentence that states whether the prior keeps LREP/N bounded."""
        bound_note = f" At this size it is at most {self.lrep_bound:.3g} (proved)." * math.isfinite(
            self.lrep_bound
        )
        if not self.bounded:
            return f"The prior does not scale with N in a way that is known to bound its mean LREP/N.{bound_note}"
        if self.scales_with_n:
            return f"The prior scales with N, which keeps its mean LREP/N bounded at every size.{bound_note}"
        return f"No term grows with N, so the prior needs no scaling to keep its mean LREP/N bounded.{bound_note}"


def compute_prior_draw_count(model: Model, max_draw_count: int) -> int:
    """Return the number of prior draws that fit in `_MAX_PRIOR_VALUES`, from 4 to ``max_draw_count``."""
    return int(
        np.clip(
            _MAX_PRIOR_VALUES // max(sum(block.unit_scale.size for block in model.blocks), 1),
            4,
            max_draw_count,
        )
    )


def check_prior(
    model: Model, posterior: dict[str, Array], is_size_independent: bool, rng: np.random.Generator
) -> PriorCheck:
    """Check the prior against posterior draws, whose first axis is the draw.

    ``is_size_independent`` says that LREP/N is bounded at any fixed parameters.
    """
    priors = [model.prior.of(block) for block in model.blocks]
    scales_with_size = all(prior.scales_with_size for prior in priors)
    draw_count = compute_prior_draw_count(model, 2000)
    conflicts = [
        _detect_conflict(
            prior, block, posterior[block.name], _get_block_labels(model, block), draw_count, rng
        )
        for prior, block in zip(priors, model.blocks, strict=True)
        if block.unit_scale.size and len(posterior[block.name]) > 1
    ]
    is_bounded = is_size_independent or (scales_with_size and math.isfinite(model.prior_lrep_bound))
    return PriorCheck(
        model.prior_lrep_bound, scales_with_size, is_bounded, [conflict for conflict in conflicts if conflict]
    )


def _get_block_labels(model: Model, block: Block) -> list[list[str]]:
    return [
        list(map(str, model.coords.get(dim, range(dim_size))))
        for dim, dim_size in zip(block.dims, block.shape, strict=True)
    ]


def _detect_conflict(
    prior: Prior,
    block: Block,
    draws: Array,
    labels: list[list[str]],
    draw_count: int,
    rng: np.random.Generator,
) -> str | None:
    """Compare the posterior mean with its prior predictive distribution, and describe any conflict.

    Over data sets drawn from the prior, that mean has the prior's variance less the posterior's. The threshold
    allows for the number of parameters, for heavy tails, and for chains that disagree.
    """
    prior_sample = prior.draw(block, draw_count, rng)
    posterior_sample, prior_sample = (
        sample if block.basis is None else np.linalg.solve(block.basis, sample.T).T
        for sample in (draws, prior_sample)
    )
    posterior_sample, prior_sample = (
        posterior_sample.reshape(len(posterior_sample), -1),
        prior_sample.reshape(draw_count, -1),
    )
    if (moments := prior.moments(block)) is None:
        quartiles = np.quantile(prior_sample, [0.25, 0.5, 0.75], axis=0)
        moments = quartiles[1], (quartiles[2] - quartiles[0]) / 1.349
    location, scale = (np.ravel(moment) for moment in moments)
    scale = np.where(scale > 0, scale, math.inf)
    posterior_sample, prior_sample = (posterior_sample - location) / scale, (prior_sample - location) / scale
    batch_means = np.array(
        [
            batch.mean(axis=0)
            for batch in np.array_split(posterior_sample, min(_BATCH_COUNT, len(posterior_sample)))
        ]
    )
    z_scores = posterior_sample.mean(axis=0) / np.sqrt(
        np.maximum(np.abs(1 - posterior_sample.var(axis=0)), _MIN_VARIANCE_REDUCTION)
        + batch_means.var(axis=0)
    )
    threshold = max(
        -special.ndtri(_FALSE_POSITIVE_RATE / 2 / len(z_scores)),
        np.quantile(np.abs(prior_sample).max(axis=1), 0.995),
    )
    if abs(z_scores[max_index := int(np.abs(z_scores).argmax())]) > threshold:
        entry_label = ", ".join(
            axis_labels[i]
            for axis_labels, i in zip(labels, np.unravel_index(max_index, block.shape), strict=True)
        )
        name, mean = (
            block.name + f"[{entry_label}]" * bool(entry_label),
            draws.reshape(len(posterior_sample), -1)[:, max_index].mean(),
        )
        distance = abs(posterior_sample[:, max_index].mean())
        shrinkage = (
            distance * posterior_sample[:, max_index].std()
        )  # the prior's slope times the posterior's sd
        return (
            f"The data pull {name} to {mean:.3g}, which is {distance:.2g} prior standard deviations out and further "
            f"than the prior expects. The prior holds it back by about {shrinkage:.2g} posterior standard deviations"
        )
    mean_square = np.square(posterior_sample).mean()
    if mean_square > max(1.2 * np.quantile(np.square(prior_sample).mean(axis=1), 0.999), 2.25):
        return (
            f"The data pull {block.name} as a whole to {math.sqrt(mean_square):.1f} times the prior's scale"
        )
    return None
