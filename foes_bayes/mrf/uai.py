"""Read and write the UAI competition's model and evidence files."""

import os
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.errors import InputError, LimitError
from ..core.files import FilePath

MAX_FILE_BYTES = 2**30
MAX_CARDINALITY = 2**16
MAX_TABLE_ENTRIES = 2**28


class UAIModel(NamedTuple):
    """A model file's contents. Factor k has ``scopes[scope_starts[k]:scope_starts[k + 1]]``.

    The tables follow one another in ``potentials``, and the last variable of a scope varies fastest.
    """

    cardinalities: Array
    scope_starts: Array
    scopes: Array
    potentials: Array


def read_uai(path: FilePath) -> UAIModel:
    """Read a MARKOV or BAYES file. Declared counts are validated before anything is allocated."""
    file_kind, *body = _read_bytes(path).split(maxsplit=1) or [b""]
    if file_kind.upper() not in (b"MARKOV", b"BAYES"):
        raise InputError(f"{path} must begin with MARKOV or BAYES, not {_format_token(file_kind)}.")
    tokens = _parse_numbers(path, b"".join(body))
    n_variables = _parse_count(path, tokens, 0, "variables")
    cardinalities = _parse_integers(path, tokens[1 : 1 + n_variables], "A cardinality")
    validate_cardinalities(cardinalities)
    n_factors = _parse_count(path, tokens, 1 + n_variables, "factors")
    header_offsets = np.empty(n_factors + 1, dtype=np.int64)
    header_offsets[0] = offset = 2 + n_variables
    for k in range(n_factors):
        header_offsets[k + 1] = offset = (
            offset + 1 + _parse_count(path, tokens, offset, "variables in a scope")
        )
    scopes = _parse_integers(
        path,
        np.delete(tokens[2 + n_variables : offset], header_offsets[:-1] - header_offsets[0]),
        "A variable's number",
    )
    scope_starts = header_offsets - header_offsets[0] - np.arange(n_factors + 1)
    sizes = compute_table_sizes(cardinalities, scope_starts, scopes)

    tables, header_offsets = tokens[offset:], np.cumsum(sizes + 1) - sizes - 1
    available_offsets = header_offsets[header_offsets < len(tables)]
    for k in np.flatnonzero(tables[available_offsets] != sizes[: len(available_offsets)])[:1]:
        raise InputError(
            f"In {path}, factor {k} declares {tables[header_offsets[k]]:g} entries, but its scope has "
            f"{sizes[k]} outcomes."
        )
    if excess_count := len(tables) - int(sizes.sum()) - n_factors:
        mismatch = (
            f"has {excess_count} numbers after"
            if excess_count > 0
            else f"ends {-excess_count} numbers short of the end of"
        )
        raise InputError(f"{path} {mismatch} its last table.")
    for i in np.flatnonzero(~(np.isfinite(tables) & (tables >= 0)))[:1]:
        raise InputError(
            f"In {path}, factor {np.searchsorted(header_offsets, i) - 1} holds {tables[i]}. "
            "Entries are potentials, not their logs: finite and at least 0."
        )
    return UAIModel(cardinalities, scope_starts, scopes, np.delete(tables, header_offsets))


def read_evidence(path: FilePath) -> dict[int, int]:
    """Read ``k variable state ...``, with or without a leading count of one sample."""
    tokens = _parse_integers(path, _parse_numbers(path, _read_bytes(path)), "Each number").tolist()
    if len(tokens) % 2 == 0 and tokens[:1] == [1]:
        del tokens[0]
    if tokens and len(tokens) != 1 + 2 * tokens[0]:
        raise InputError(
            f"{path} must hold a count k and then k pairs of a variable and its state, for one sample. "
            f"It begins with {tokens[0]} and has {len(tokens) - 1} more numbers."
        )
    evidence: dict[int, int] = {}
    for site, state in zip(tokens[1::2], tokens[2::2], strict=True):
        if evidence.setdefault(site, state) != state:
            raise InputError(f"{path} gives variable {site} both state {evidence[site]} and state {state}.")
    return evidence


def write_uai(path: FilePath, cardinalities: Array, scopes: list[Array], potentials: Iterable[Array]) -> None:
    """Write a MARKOV file whose numbers read back exactly."""
    with open(path, "w", encoding="ascii") as file:
        file.write(f"MARKOV\n{len(cardinalities)}\n{_format_line(cardinalities)}\n{len(scopes)}\n")
        file.writelines(f"{len(scope)} {_format_line(scope)}\n" for scope in scopes)
        file.writelines(f"\n{table.size}\n{_format_line(table)}\n" for table in potentials)


def write_evidence(path: FilePath, evidence: Mapping[int, int]) -> None:
    """Write evidence in the form of the 2014 competition."""
    pairs = "".join(f" {site} {state}" for site, state in evidence.items())
    Path(path).write_text(f"{len(evidence)}{pairs}\n", encoding="ascii")


def validate_cardinalities(cardinalities: Array) -> None:
    """Raise if there are no variables, a cardinality is below 1, or the limits on states are exceeded."""
    if len(cardinalities) == 0 or cardinalities.min() < 1:
        raise InputError("A model needs at least one variable, and each variable at least one state.")
    if cardinalities.max() > MAX_CARDINALITY or cardinalities.sum() > MAX_TABLE_ENTRIES:
        raise LimitError(
            f"A variable may have {MAX_CARDINALITY:,} states, and all together {MAX_TABLE_ENTRIES:,}, but variable "
            f"{cardinalities.argmax()} has {cardinalities.max():,}. Group its states, or split it in two."
        )


def compute_table_sizes(cardinalities: Array, scope_starts: Array, scopes: Array) -> Array:
    """Return the entry count of each factor, after validating the scopes and the limit on the total."""
    n_variables, n_factors = len(cardinalities), len(scope_starts) - 1
    factor_indices = np.repeat(np.arange(n_factors), np.diff(scope_starts))
    for i in np.flatnonzero((scopes < 0) | (scopes >= n_variables))[:1]:
        raise InputError(
            f"Factor {factor_indices[i]} names variable {scopes[i]}, but they run from 0 to {n_variables - 1}."
        )
    keys = np.sort(factor_indices * n_variables + scopes)
    for key in keys[1:][keys[1:] == keys[:-1]][:1]:
        raise InputError(f"Factor {key // n_variables} names variable {key % n_variables} twice.")
    log2_sizes = np.bincount(factor_indices, np.log2(cardinalities)[scopes], n_factors)
    sizes = np.rint(np.exp2(np.minimum(log2_sizes, 60)))
    if sizes.sum() > MAX_TABLE_ENTRIES:
        raise LimitError(
            f"The tables may have {MAX_TABLE_ENTRIES:,} entries in all, but factor {log2_sizes.argmax()} alone has "
            f"2^{log2_sizes.max():.4g}. Split large factors into smaller ones."
        )
    return sizes.astype(np.int64)


def _read_bytes(path: FilePath) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise LimitError(
                    f"{path} is over {MAX_FILE_BYTES:,} bytes. Build the model with MRF.pairwise."
                )
            return file.read(MAX_FILE_BYTES).removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def _parse_numbers(path: FilePath, text: bytes) -> Array:
    if not text.strip():
        return np.empty(0)
    try:
        with warnings.catch_warnings(action="error"):  # older NumPy only warns, and returns what it had read
            return np.fromstring(text, sep=" ")
    except ValueError, DeprecationWarning:
        token = re.search(rb"(?<!\S)(?![-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?(?!\S))\S+", text)
        raise InputError(
            f"{path} holds {_format_token(token[0] if token else text)}, which is not a number."
        ) from None


def _parse_count(path: FilePath, tokens: Array, offset: int, description: str) -> int:
    if offset >= len(tokens):
        raise InputError(f"{path} ends before the number of {description}.")
    value = tokens.item(offset)
    if not (value >= 0 and value.is_integer()):
        raise InputError(
            f"In {path}, the number of {description} must be a non-negative integer, not {value}."
        )
    if value > len(tokens) - offset - 1:
        raise InputError(
            f"{path} declares {value:.15g} {description}, but only {len(tokens) - offset - 1} numbers follow."
        )
    return int(value)


def _parse_integers(path: FilePath, values: Array, description: str) -> Array:
    for value in values[~((values >= 0) & (values < 2.0**62) & (values == np.floor(values)))][:1]:
        raise InputError(f"{description} in {path} must be a non-negative integer, not {value}.")
    return values.astype(np.int64)


def _format_line(values: Array) -> str:
    return " ".join(map(repr, values.ravel().tolist()))


def _format_token(token: bytes) -> str:
    return repr(token[:30].decode("ascii", "replace"))
