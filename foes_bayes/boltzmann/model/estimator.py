"""An RBM under the stable prior as a scikit-learn estimator."""

from typing import Any, Self, cast

import numpy as np
from scipy import sparse

from ...bayes.priors.stable import StablePrior
from ...core.arrays import Array, validate_integer
from ...core.errors import InputError
from ...core.progress import enable_progress
from ...core.quantity import Quantity
from ...data.binary import BinaryTable
from ..distributions.rbm import RBM
from ..mcmc.block_gibbs import sample_block_gibbs
from . import rbm_queries
from .rbm import RBMModel

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("StableRBM needs scikit-learn. Install foes-bayes[sklearn].") from error


class StableRBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """The MAP estimate of an RBM under a stable prior: a replacement for ``BernoulliRBM`` with nothing to tune.

    NaN marks a missing cell, which is marginalised.

    Parameters
    ----------
    n_components
        The number of hidden units.
    c
        The constant of `StablePrior`. Larger values regularise less. By default the prior is `AdaptivePrior`,
        which learns the weights' constant from the data.
    binarize
        Values above this count as 1, and the others as 0. With None, the data must already be 0/1.
    steps
        The optimiser's steps. By default it is chosen from the size of the problem.
    verbose
        Show progress.
    random_state
        An integer or ``RandomState`` makes the fit repeatable.

    Attributes
    ----------
    components_, intercept_visible_, intercept_hidden_
        The parameters for units coded 0/1, laid out as in ``BernoulliRBM``.
    distribution_
        The same machine as an `RBM` of spins, ready for ``audit`` or ``lrep``.
    c_
        The weights' constant C: learned, or as given.
    method_
        How it was fitted.
    """

    def __init__(
        self,
        n_components: int = 256,
        *,
        c: float | None = None,
        binarize: float | None = 0.5,
        steps: int | None = None,
        verbose: bool = False,
        random_state: Any = None,
    ) -> None:
        self.n_components, self.c, self.binarize, self.steps = n_components, c, binarize, steps
        self.verbose, self.random_state = verbose, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def fit(self, X: Any, y: None = None) -> Self:
        """Fit the machine to the rows of X."""
        spins = self._convert_to_spins(X, reset=True)[0]
        self.random_state_ = check_random_state(self.random_state)
        self._seed = int(self.random_state_.randint(2**31 - 1))
        model = RBMModel(
            BinaryTable(spins, [f"x{j}" for j in range(spins.shape[1])]),
            validate_integer("n_components", self.n_components),
            None if self.c is None else StablePrior(self.c),
        )
        idata = model.fit(
            method="map", steps=self.steps, random_seed=self._seed, progressbar=bool(self.verbose)
        )
        self.distribution_ = distribution = cast(RBM, next(model.distributions(idata)))
        self.components_ = 4 * distribution.weights.T
        self.intercept_visible_ = 2 * (distribution.visible_bias - distribution.weights.sum(axis=1))
        self.intercept_hidden_ = 2 * (distribution.hidden_bias - distribution.weights.sum(axis=0))
        self.c_ = idata.attrs.get("weights_c", self.c)
        self.method_, self._n_features_out = idata.attrs["method"], distribution.n_hidden
        # Log Z can cost more than the fit, so it is computed lazily. The list lets scoring set no attribute.
        self._example_rows, self._log_z_cache = model.examples.copy(), list[Quantity]()
        return self

    @property
    def log_z_(self) -> Quantity:
        """The log normaliser of `distribution_`: exact, or an annealed estimate with its standard error."""
        check_is_fitted(self)
        if not self._log_z_cache:
            with enable_progress(bool(self.verbose)):
                self._log_z_cache.append(
                    rbm_queries.compute_log_z(self.distribution_, self._example_rows, self._create_rng())
                )
        return self._log_z_cache[0]

    def transform(self, X: Any) -> Array:
        """Return the probability that each hidden unit is on, given each row."""
        check_is_fitted(self)
        spins, dtype = self._convert_to_spins(X)
        means = rbm_queries.compute_conditional_means(self.distribution_, spins, self._create_rng())[
            :, self.n_features_in_ :
        ]
        return ((1 + means) / 2).astype(dtype, copy=False)

    def score_samples(self, X: Any) -> Array:
        """Return each row's log likelihood, where ``BernoulliRBM`` has a pseudo-likelihood. See `log_z_`."""
        check_is_fitted(self)
        return rbm_queries.compute_log_probabilities(
            self.distribution_, self._convert_to_spins(X)[0], self.log_z_.value, self._create_rng()
        )

    def score(self, X: Any, y: None = None) -> float:
        """Return the mean log likelihood per row, by which a grid search can choose."""
        return float(self.score_samples(X).mean())

    def gibbs(self, v: Any) -> Array:
        """Take one block Gibbs step from each row, and return the new rows as booleans."""
        check_is_fitted(self)
        rng = np.random.default_rng(self.random_state_.randint(2**31 - 1))
        is_single_row = not sparse.issparse(v) and np.ndim(v) == 1
        spins = self._convert_to_spins(np.asarray(v)[None] if is_single_row else v)[0]
        next_rows = sample_block_gibbs(self.distribution_, spins, 1, rng)[:, 0] > 0
        return next_rows[0] if is_single_row else next_rows

    def _create_rng(self) -> np.random.Generator:
        return np.random.default_rng(self._seed)

    def _convert_to_spins(self, X: Any, reset: bool = False) -> tuple[Array, Any]:
        X = validate_data(self, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan")
        spins, block_size = np.empty(X.shape, np.int8), max(2**22 // X.shape[1], 1)
        for block_start in range(0, X.shape[0], block_size):
            row_block = (
                X[block_start : block_start + block_size].toarray()
                if sparse.issparse(X)
                else X[block_start : block_start + block_size]
            )
            observed_mask = ~np.isnan(row_block)
            if (
                self.binarize is None
                and (nonbinary_mask := observed_mask & (row_block != 0) & (row_block != 1)).any()
            ):
                raise InputError(
                    f"Column {nonbinary_mask.any(axis=0).argmax()} holds values other than 0 and 1. Set binarize."
                )
            spins[block_start : block_start + block_size] = observed_mask * (
                2 * (row_block > (self.binarize or 0)).view(np.int8) - 1
            )
        return spins, np.float32 if X.dtype == np.float32 else np.float64
