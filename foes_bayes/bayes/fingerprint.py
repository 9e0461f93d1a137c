"""Hash a model's data, so that draws fitted to other data can be rejected."""

import hashlib
import json
from collections.abc import Iterable

import numpy as np

from ..core.arrays import Array

FINGERPRINT_ATTR = "data_fingerprint"
_CHUNK_ELEMENT_COUNT = 2**20


def compute_fingerprint(arrays: Iterable[Array]) -> str:
    """Return a hash of the arrays' shapes and values, independent of their numeric dtype and memory layout.

    Saved fits hold this hash, so the result for given data must never change.
    """
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(json.dumps(array.shape).encode())
        values = array.ravel()
        for start in range(0, values.size, _CHUNK_ELEMENT_COUNT):
            chunk = values[start : start + _CHUNK_ELEMENT_COUNT]
            if chunk.dtype.kind in "biuf":
                # NaN and zero each have several bit patterns.
                digest.update(np.where(np.isnan(chunk), np.nan, chunk.astype("<f8") + 0.0).tobytes())
            else:
                digest.update(json.dumps(list(map(str, chunk))).encode())
    return digest.hexdigest()[:32]


def is_monotone_recoding(recoded_table: Array, observed: Array) -> bool:
    """Return whether ``recoded_table`` is a strictly increasing function of ``observed``, with one code for NaN."""
    if recoded_table.shape != observed.shape or recoded_table.dtype.kind not in "biuf":
        return False
    missing_mask = np.isnan(observed)
    recoded_values, recoded_ranks = np.unique(recoded_table[~missing_mask], return_inverse=True)
    missing_codes = np.unique(recoded_table[missing_mask])
    return (
        np.array_equal(recoded_ranks, np.unique(observed[~missing_mask], return_inverse=True)[1])
        and not np.isnan(recoded_values).any()
        and len(missing_codes) <= 1
        and not np.isin(missing_codes, recoded_values).any()
    )
