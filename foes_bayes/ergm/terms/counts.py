"""The built-in kinds of count: degrees, and the shared partners of ties or of pairs."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np

from ...core.arrays import Array
from ...core.errors import create_unknown_name_error
from ..graph.network import Network
from ..graph.sample_space import SampleSpace
from .count_kind import CountKind, CountSize

#: For each type, whether a partner k of (u, v) sends to u, and whether it sends to v. Otherwise it receives.
PARTNER_TYPES = {"OTP": (False, True), "ITP": (True, False), "OSP": (False, False), "ISP": (True, True)}


@dataclass(frozen=True)
class BuiltinCountKind(CountKind):
    """A kind whose histogram the graph kernels compute themselves, and which has closed forms on block graphs.

    Attributes
    ----------
    mode
        The mode that the items belong to, in a bipartite graph.
    direction
        A key of `PARTNER_TYPES`, for shared partners in a directed graph.
    kernel_group
        The kinds that one kernel entry tabulates together, at the tail and at the head of a tie.
    """

    name: str
    _: KW_ONLY
    mode: int | None = None
    direction: str = ""
    kernel_group: tuple[str, str] | None = None

    #: A tie between nodes that are further apart than this plus 1 has a change that depends on their degrees only.
    interaction_radius: ClassVar[int] = 0

    @property
    def count_sum_per_tie(self) -> int:
        """The sum of the counts divided by the number of ties, or 0 if that ratio is not constant."""
        return 0

    @property
    def incoming_flags(self) -> tuple[bool, bool]:
        """The entry of `PARTNER_TYPES`. Undirected ties have only one side."""
        return PARTNER_TYPES.get(self.direction, (False, False))

    def has_uncapped_endpoint(self, space: SampleSpace) -> bool:
        """Return whether this is the degree at an end of the ties that has no cap."""
        return False

    def get_bounded_term(self, decay: str) -> str:
        """Return the geometrically weighted term."""
        argument = f', type="{self.direction}"' if self.direction not in ("", "OTP") else ""
        return f"gw{self.name.removesuffix(f'.{self.direction}')}({decay}{argument})"

    @abstractmethod
    def count_blocks(self, blocks: Any) -> tuple[Array, Array]:
        """Return the count in each group of items of a `BlockCounts`, and the size of each group."""

    @abstractmethod
    def get_binomial_terms(self, blocks: Any) -> tuple[Array, Array, Array]:
        """Write each group's count as a sum of binomials, if ``blocks.links`` are symmetric tie probabilities.

        Return the numbers of trials and the probabilities, both (groups, blocks), and each group's mean size.
        """

    def _get_block_mask(self, blocks: Any) -> Array:
        return np.ones(len(blocks.sizes), bool) if self.mode is None else blocks.modes == self.mode

    def _get_mode_sizes(self, space: Any) -> tuple[int, int]:
        """Return the number of nodes in the items' mode, and in the other."""
        mode_size = int((space.modes == self.mode).sum())
        return mode_size, space.n - mode_size


@dataclass(frozen=True)
class DegreeKind(BuiltinCountKind):
    """The number of ties that have a node at one of ``endpoints``."""

    endpoints: tuple[str, ...] = ("tail", "head")

    @property
    def count_sum_per_tie(self) -> int:
        """Each tie is counted once at each of ``endpoints``."""
        return len(self.endpoints)

    def get_size(self, space: Any) -> CountSize:
        """Return the number of nodes and the maximum degree."""
        return (
            CountSize(space.n, space.n - 1) if self.mode is None else CountSize(*self._get_mode_sizes(space))
        )

    def get_max_count(self, space: Any) -> int:
        """Apply the cap at this end."""
        return min(self._get_degree_cap(space), self.get_size(space).max_count)

    def has_uncapped_endpoint(self, space: SampleSpace) -> bool:
        """Return whether this end has no cap."""
        return self._get_degree_cap(space) >= space.n

    def count_blocks(self, blocks: Any) -> tuple[Array, Array]:
        """Group the nodes by block."""
        degrees = blocks.out_degrees if "tail" in self.endpoints else blocks.in_degrees
        return degrees, blocks.sizes * self._get_block_mask(blocks)

    def get_binomial_terms(self, blocks: Any) -> tuple[Array, Array, Array]:
        """Return one trial for each other node."""
        trial_counts = blocks.sizes - np.eye(len(blocks.sizes))
        return trial_counts, blocks.links, blocks.sizes * self._get_block_mask(blocks)

    def _get_degree_cap(self, space: SampleSpace) -> int:
        return space.max_out if "tail" in self.endpoints else space.max_in


@dataclass(frozen=True)
class TotalDegreeKind(BuiltinCountKind):
    """The in-degree plus the out-degree of a node of a directed graph."""

    @property
    def count_sum_per_tie(self) -> int:
        """Each tie is counted at both ends."""
        return 2

    def get_size(self, space: Any) -> CountSize:
        """Return the number of nodes and the maximum total degree."""
        return CountSize(space.n, 2 * space.n - 2)

    def get_max_count(self, space: Any) -> int:
        """Apply both caps."""
        return min(space.max_out + space.max_in, self.get_size(space).max_count)

    def count_blocks(self, blocks: Any) -> tuple[Array, Array]:
        """Group the nodes by block."""
        return blocks.out_degrees + blocks.in_degrees, blocks.sizes

    def get_binomial_terms(self, blocks: Any) -> tuple[Array, Array, Array]:
        """Return two trials for each other node."""
        return 2 * (blocks.sizes - np.eye(len(blocks.sizes))), blocks.links, blocks.sizes


@dataclass(frozen=True)
class _PartnerKind(BuiltinCountKind):
    """The number of shared partners of two nodes."""

    def get_size(self, space: Any) -> CountSize:
        if self.mode is None:
            return CountSize(space.n * (space.n - 1) // (1 if space.directed else 2), space.n - 2)
        mode_size, other_mode_size = self._get_mode_sizes(space)
        return CountSize(mode_size * (mode_size - 1) // 2, other_mode_size)

    def get_max_count(self, space: Any) -> int:
        degree_caps = [space.max_in if is_incoming else space.max_out for is_incoming in self.incoming_flags]
        return min(*degree_caps, self.get_size(space).max_count)

    def count_blocks(self, blocks: Any) -> tuple[Array, Array]:
        first_links, second_links = (
            blocks.links.T if is_incoming else blocks.links for is_incoming in self.incoming_flags
        )
        # Neither node of a pair is its own partner.
        counts = (first_links * blocks.sizes) @ second_links.T - first_links.diagonal()[
            :, None
        ] * second_links.T
        return counts - first_links * second_links.diagonal(), self._count_items(blocks)

    def get_binomial_terms(self, blocks: Any) -> tuple[Array, Array, Array]:
        # The probabilities are symmetric, so every direction has the same distribution.
        block_count, identity = len(blocks.sizes), np.eye(len(blocks.sizes))
        trial_counts = (blocks.sizes - identity[:, None] - identity).reshape(-1, block_count)
        probabilities = (blocks.links[:, None] * blocks.links).reshape(-1, block_count)
        return trial_counts, probabilities, self._count_items(blocks).ravel()

    def _count_items(self, blocks: Any) -> Array:
        mask = self._get_block_mask(blocks)
        return blocks.pair_counts * (blocks.links if self.counts_ties else np.outer(mask, mask))


@dataclass(frozen=True)
class PairPartnerKind(_PartnerKind):
    """The shared partners of each pair of nodes.

    ``star_center`` is the end of a tie at which a degree d contributes ``weight * d (d - 1) / 2`` to the sum of
    the counts, and that weight. It is None for directed two-paths.
    """

    star_center: tuple[str, int] | None = None
    interaction_radius = 2


@dataclass(frozen=True)
class TiePartnerKind(_PartnerKind):
    """The shared partners of each tie. ``pair_kind`` has the same count on all pairs."""

    pair_kind: PairPartnerKind
    counts_ties = True
    interaction_radius = 1


@cache
def _create_builtin_kinds(directed: bool, bipartite: bool) -> dict[str, BuiltinCountKind]:
    kinds: list[BuiltinCountKind]
    if bipartite:
        degree_group, pair_group = ("b1degree", "b2degree"), ("b1dsp", "b2dsp")
        kinds = [
            DegreeKind("b1degree", ("tail",), mode=0, kernel_group=degree_group),
            DegreeKind("b2degree", ("head",), mode=1, kernel_group=degree_group),
            PairPartnerKind("b1dsp", ("head", 1), mode=0, kernel_group=pair_group),
            PairPartnerKind("b2dsp", ("tail", 1), mode=1, kernel_group=pair_group),
        ]
    elif directed:
        pair_kinds = {
            direction: PairPartnerKind(f"dsp.{direction}", star_center, direction=direction)
            for direction, star_center in (("OTP", None), ("OSP", ("head", 2)), ("ISP", ("tail", 2)))
        }
        kinds = [
            DegreeKind("odegree", ("tail",), kernel_group=("odegree", "idegree")),
            DegreeKind("idegree", ("head",), kernel_group=("odegree", "idegree")),
            TotalDegreeKind("degree"),
            # Over all ordered pairs, incoming and outgoing two-paths have the same histogram.
            *(
                TiePartnerKind(
                    f"esp.{direction}", pair_kinds.get(direction, pair_kinds["OTP"]), direction=direction
                )
                for direction in PARTNER_TYPES
            ),
            *pair_kinds.values(),
        ]
    else:
        pair_kind = PairPartnerKind("dsp", ("tail", 1))
        kinds = [DegreeKind("degree"), TiePartnerKind("esp", pair_kind), pair_kind]
    return {kind.name: kind for kind in kinds}


def get_builtin_kinds(space: SampleSpace | Network) -> Mapping[str, BuiltinCountKind]:
    """Return the built-in kinds of count that a graph of this type has, by name. The first is a degree."""
    return _create_builtin_kinds(space.directed, space.modes is not None)


def get_count_kind(key: str | CountKind, space: SampleSpace | Network) -> CountKind:
    """Return the kind that a key of `Statistic.tables` stands for."""
    if isinstance(key, CountKind):
        return key
    if key not in (kinds := get_builtin_kinds(space)):
        raise create_unknown_name_error("kind of count", key, kinds)
    return kinds[key]


def get_count_sizes(space: SampleSpace | Network) -> dict[str, CountSize]:
    """List the sizes of the built-in kinds of count that a graph of this type has, ignoring any constraint."""
    return {name: CountSize(*kind.get_size(space)) for name, kind in get_builtin_kinds(space).items()}
