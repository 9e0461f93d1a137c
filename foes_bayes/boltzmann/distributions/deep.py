"""The deep Boltzmann machine and the deep belief network."""

from collections.abc import Callable, Mapping, Sequence, Sized
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse, special

from ...core.arrays import Array, validate_finite_array
from ...core.errors import InputError, LimitError
from ...core.parallel import check_cancelled
from ...families.base import SiteRule
from ...mrf.distributions.ising import Ising
from ...mrf.distributions.spins import SpinFamily, enumerate_spins, sum_log2cosh
from .deep_site_rules import evaluate_joint_dbn_rule, evaluate_mixture_rule, evaluate_rbm_mixture_rule
from .rbm import RBM

#: The maximum number of entries in the table with which the hidden layers are summed out.
MAX_TABLE_ENTRIES = 2**24
_BLOCK_ENTRIES = 2**21


class BipartiteLayout(NamedTuple):
    """The layout of a stack of layers in the RBM of its even layers against its odd layers.

    ``even_units`` and ``odd_units`` list each side's units by their index in the stack. ``weight_indices``
    gives the flat index in the RBM's weights of each of the stack's weights, layer by layer.
    """

    even_units: Array
    odd_units: Array
    weight_indices: Array

    @classmethod
    def from_layer_sizes(cls, layers: Sequence[int]) -> Self:
        """Lay out layers of the given sizes."""
        is_odd = np.repeat(np.arange(len(layers)) % 2 == 1, layers)
        side_indices = np.split(
            np.where(is_odd, is_odd.cumsum(), (~is_odd).cumsum()) - 1, np.cumsum(layers)[:-1]
        )
        flat_offsets = [
            indices if layer % 2 else indices * is_odd.sum() for layer, indices in enumerate(side_indices)
        ]
        weight_indices = [
            np.add.outer(lower_offsets, upper_offsets).ravel()
            for lower_offsets, upper_offsets in pairwise(flat_offsets)
        ]
        return cls(np.flatnonzero(~is_odd), np.flatnonzero(is_odd), np.concatenate(weight_indices))


def get_parameter_names(depth: int) -> tuple[list[str], list[str]]:
    """Name the biases of the visible and of ``depth`` hidden layers, and the weights below each hidden layer."""
    layer_numbers = range(1, depth + 1)
    return ["visible_bias", *(f"hidden_bias_{k}" for k in layer_numbers)], [
        f"weights_{k}" for k in layer_numbers
    ]


class DeepFamily(SpinFamily):
    """The visible spins of a stack of layers, with the hidden layers summed out."""

    def __init__(
        self, visible_bias: ArrayLike, hidden_biases: Sequence[ArrayLike], weights: Sequence[ArrayLike]
    ) -> None:
        if not (isinstance(hidden_biases, Sized) and isinstance(weights, Sized)):
            raise InputError("hidden_biases and weights must be lists, with one entry per hidden layer.")
        if len(hidden_biases) < 2 or len(weights) != len(hidden_biases):
            raise InputError(
                f"A {type(self).__name__} takes a list of biases and a list of weight matrices for two or more "
                f"hidden layers, not {len(hidden_biases)} and {len(weights)}. For one hidden layer, use RBM."
            )
        bias_names, weight_names = get_parameter_names(len(weights))
        self.biases = [
            validate_finite_array(name, bias, (None,))
            for name, bias in zip(bias_names, [visible_bias, *hidden_biases], strict=True)
        ]
        self.layers = tuple(map(len, self.biases))
        if 0 in self.layers:
            raise InputError(f"Every layer needs a unit, but the sizes are {self.layers}.")
        self.weights = list(
            map(validate_finite_array, weight_names, weights, pairwise(self.layers), strict=True)
        )

    @classmethod
    def from_parameters(cls, parameters: Mapping[str, ArrayLike]) -> Self:
        """Build the family from blocks named as in `parameters`."""
        biases, weights = (
            [parameters[name] for name in names] for names in get_parameter_names(len(parameters) // 2)
        )
        return cls(biases[0], biases[1:], weights)

    @property
    def n_sites(self) -> int:
        """The number of visible units."""
        return self.layers[0]

    @property
    def parameters(self) -> dict[str, Array]:
        """``visible_bias``, then ``hidden_bias_k`` and ``weights_k`` for k from 1."""
        bias_names, weight_names = get_parameter_names(len(self.weights))
        return dict(zip(bias_names + weight_names, self.biases + self.weights, strict=True))

    def _rebuild(self, parameters: Mapping[str, Array]) -> Self:
        return self.from_parameters(parameters)

    def _enumerate_patterns(self, unit_count: int, column_count: int) -> Array:
        if max(unit_count, column_count) << unit_count > MAX_TABLE_ENTRIES:
            raise LimitError(
                f"Summing out the hidden layers of {self!r} takes 2^{unit_count} x {column_count} entries, "
                f"and the limit is 2^{MAX_TABLE_ENTRIES.bit_length() - 1}. Use .joint(), which keeps the "
                "hidden units as sites."
            )
        return enumerate_spins(unit_count)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.n_sites} visible, {' + '.join(map(str, self.layers[1:]))} hidden)"
        )


class SpinMixture(NamedTuple):
    """Spins with weight ``sum over k of exp(offsets[k] + x @ fields[:, k])``."""

    offsets: Array
    fields: Array

    def compute_log_weights(self, spin_rows: Array) -> Array:
        """Return the log weight of each row of spins."""
        return _map_row_blocks(
            lambda row_block: special.logsumexp(self.offsets + row_block @ self.fields, 1),
            spin_rows,
            len(self.offsets),
        )

    def site_rule(self) -> SiteRule:
        """Return the site rule of the mixture."""
        component_count = len(self.offsets)
        return SiteRule(
            evaluate_mixture_rule,
            np.append(self.offsets, self.fields),
            np.array([component_count]),
            component_count + 1,
        )


class DBM(DeepFamily):
    """The visible spins of a deep Boltzmann machine, in which adjacent layers interact as in an RBM.

    Parameters
    ----------
    visible_bias
        One value per visible unit.
    hidden_biases
        One vector per hidden layer, from the visible layer up.
    weights
        One matrix per hidden layer, of shape (layer below, layer).
    """

    @cached_property
    def sides(self) -> BipartiteLayout:
        """The layout of `bipartite`."""
        return BipartiteLayout.from_layer_sizes(self.layers)

    @cached_property
    def bipartite(self) -> RBM:
        """The same joint distribution as an RBM: layers 0, 2, ... against layers 1, 3, ..."""
        even_units, odd_units, weight_indices = self.sides
        biases, weights = np.concatenate(self.biases), np.zeros((len(even_units), len(odd_units)))
        weights.flat[weight_indices] = np.concatenate(self.weights, axis=None)
        return RBM(biases[even_units], biases[odd_units], weights)

    def joint(self) -> JointDBM:
        """Return the distribution of the visible units followed by each hidden layer."""
        return JointDBM(self)

    @property
    def _uses_odd_layer_mixture(self) -> bool:
        return sum(self.layers[1::2]) <= sum(self.layers[2::2]) + np.log2(self.layers[1])

    @cached_property
    def _odd_layer_mixture(self) -> SpinMixture:
        rbm, n_visible = self.bipartite, self.n_sites
        odd_patterns = self._enumerate_patterns(rbm.n_hidden, rbm.n_sites)
        fields = rbm.visible_bias[:, None] + rbm.weights @ odd_patterns.T
        return SpinMixture(
            odd_patterns @ rbm.hidden_bias + sum_log2cosh(fields[n_visible:].T), fields[:n_visible]
        )

    @property
    def mixture(self) -> SpinMixture | None:
        """The visible spins as a mixture over the odd layers' patterns; None if the even ones are enumerated."""
        return self._odd_layer_mixture if self._uses_odd_layer_mixture else None

    @cached_property
    def _even_layer_mixture(self) -> tuple[Array, Array]:
        """Per pattern of the even hidden layers: the first hidden layer's biases and the remaining log weight."""
        rbm, n_visible, first_hidden_size = self.bipartite, *self.layers[:2]
        even_patterns = self._enumerate_patterns(rbm.n_sites - n_visible, rbm.n_hidden)
        fields = rbm.hidden_bias + even_patterns @ rbm.weights[n_visible:]
        return fields[:, :first_hidden_size], even_patterns @ rbm.visible_bias[n_visible:] + sum_log2cosh(
            fields[:, first_hidden_size:]
        )

    def _log_weights(self, states: Array) -> Array:
        spin_rows = 2.0 * states - 1.0
        if self._uses_odd_layer_mixture:
            return self._odd_layer_mixture.compute_log_weights(spin_rows)
        biases, offsets = self._even_layer_mixture

        def sum_hidden_layers(row_block: Array) -> Array:
            fields = (row_block @ self.weights[0])[:, None] + biases
            return special.logsumexp(offsets + sum_log2cosh(fields), axis=1)

        return spin_rows @ self.biases[0] + _map_row_blocks(sum_hidden_layers, spin_rows, biases.size)

    def site_rule(self) -> SiteRule:
        """Return the rule, which enumerates the odd or the even hidden layers and sums out the others."""
        if self._uses_odd_layer_mixture:
            return self._odd_layer_mixture.site_rule()
        biases, offsets = self._even_layer_mixture
        reals = np.concatenate(
            [self.biases[0], self.weights[0], np.column_stack([biases, offsets])], axis=None
        )
        return SiteRule(evaluate_rbm_mixture_rule, reals, np.array(biases.shape[::-1]), biases.shape[1] + 1)


class DBN(DeepFamily):
    """The visible spins of a deep belief network.

    The top two layers form an RBM. Each lower layer is drawn given the one above, with spin i in the field
    ``bias[i] + weights[i] @ above``. The normaliser is therefore that of the top RBM.

    Parameters
    ----------
    visible_bias
        One value per visible unit.
    hidden_biases
        One vector per hidden layer, from the visible layer up.
    weights
        One matrix per hidden layer, of shape (layer below, layer).
    """

    @cached_property
    def top(self) -> RBM:
        """The RBM of the top two layers."""
        return RBM(self.biases[-2], self.biases[-1], self.weights[-1])

    @cached_property
    def above(self) -> DBN | RBM:
        """The distribution of the first hidden layer."""
        return self.top if len(self.weights) == 2 else DBN(self.biases[1], self.biases[2:], self.weights[1:])

    @cached_property
    def mixture(self) -> SpinMixture:
        """The visible spins as a mixture over the patterns of the first hidden layer."""
        # An inner layer's patterns are all evaluated under the mixture above it, so the table sizes multiply.
        for lower_size, upper_size in pairwise(self.layers[1:-1]):
            self._enumerate_patterns(lower_size + max(upper_size - 6, 0), 1)
        parents = self._enumerate_patterns(self.layers[1], max(self.layers[0], self.layers[2]))
        fields = self.biases[0][:, None] + self.weights[0] @ parents.T
        return SpinMixture(self.above.log_weight(parents) - sum_log2cosh(fields.T), fields)

    def joint(self) -> JointDBN:
        """Return the distribution of the visible units followed by each hidden layer."""
        return JointDBN(self)

    def _log_weights(self, states: Array) -> Array:
        return self.mixture.compute_log_weights(2.0 * states - 1.0)

    def site_rule(self) -> SiteRule:
        """Return the rule, which enumerates the first hidden layer."""
        return self.mixture.site_rule()


class JointDBM(Ising):
    """All layers of a DBM: an Ising distribution with couplings between adjacent layers."""

    def __init__(self, marginal: DBM) -> None:
        self.marginal = marginal
        weight_blocks = sparse.block_diag(
            [sparse.coo_array(weights) for weights in marginal.weights], format="coo"
        )
        unit_count = sum(marginal.layers)
        couplings = sparse.csr_array(
            (weight_blocks.data, (weight_blocks.row, weight_blocks.col + marginal.n_sites)),
            shape=(unit_count, unit_count),
        )
        super().__init__(np.concatenate(marginal.biases), couplings)

    @property
    def parameters(self) -> dict[str, Array]:
        """The DBM's parameters."""
        return self.marginal.parameters

    def _rebuild(self, parameters: Mapping[str, Array]) -> Self:
        return type(self)(DBM.from_parameters(parameters))

    def __repr__(self) -> str:
        return f"{self.marginal!r}.joint()"


class JointDBN(SpinFamily):
    """All layers of a DBN."""

    def __init__(self, marginal: DBN) -> None:
        self.marginal = marginal

    @property
    def n_sites(self) -> int:
        """The number of units in all layers."""
        return sum(self.marginal.layers)

    @property
    def parameters(self) -> dict[str, Array]:
        """The DBN's parameters."""
        return self.marginal.parameters

    def _rebuild(self, parameters: Mapping[str, Array]) -> Self:
        return type(self)(DBN.from_parameters(parameters))

    def _log_weights(self, states: Array) -> Array:
        network = self.marginal
        spins = np.split(2.0 * states - 1.0, np.cumsum(network.layers)[:-1], axis=1)
        log_weights = spins[-1] @ network.biases[-1]
        for layer, weights in enumerate(network.weights):
            fields = network.biases[layer] + spins[layer + 1] @ weights.T
            log_weights += (spins[layer] * fields).sum(axis=1)
            if layer < len(network.weights) - 1:
                log_weights -= sum_log2cosh(fields)
        return log_weights

    def site_rule(self) -> SiteRule:
        """Return the rule, whose work array holds each unit's field from the layer above."""
        network = self.marginal
        matrix_offsets = np.cumsum([self.n_sites, *(weights.size for weights in network.weights)])
        integers = np.concatenate([[len(network.weights), 0], np.cumsum(network.layers), matrix_offsets])
        return SiteRule(
            evaluate_joint_dbn_rule,
            np.concatenate(network.biases + network.weights, axis=None),
            integers,
            self.n_sites,
        )

    def __repr__(self) -> str:
        return f"{self.marginal!r}.joint()"


def _map_row_blocks(function: Callable[[Array], Array], spin_rows: Array, entries_per_row: int) -> Array:
    results, block_size = np.empty(len(spin_rows)), max(_BLOCK_ENTRIES // entries_per_row, 1)
    for start in range(0, len(spin_rows), block_size):
        check_cancelled()
        results[start : start + block_size] = function(spin_rows[start : start + block_size])
    return results
