"""Decode outcomes from the messages of an elimination, in reverse elimination order."""

import numpy as np

from ..._backend.jit import kernel
from ...core.arrays import Array
from .buckets import EliminationPlan


@kernel
def assign_states(
    plan: EliminationPlan, values: Array, is_linear: bool, uniforms: Array, states: Array
) -> None:
    """Fill each row of ``states``: by inverting the same row of ``uniforms``, or with maxima if it is empty."""
    scores = np.empty(plan.lengths.max())
    for row in range(len(states)):
        outcome, bucket = states[row], len(plan.axis_starts) - 3
        while bucket >= 0:
            site, state_count = plan.sites[plan.axis_starts[bucket]], plan.lengths[plan.axis_starts[bucket]]
            for state in range(state_count):
                scores[state] = 1.0 if is_linear else 0.0
            while bucket >= 0 and plan.sites[plan.axis_starts[bucket]] == site:
                first_axis, stride_row = plan.axis_starts[bucket], plan.stride_starts[bucket]
                n_axes = plan.axis_starts[bucket + 1] - first_axis
                for i in range(plan.input_starts[bucket], plan.input_starts[bucket + 1]):
                    entry = plan.stored_offsets[plan.inputs[i]]
                    for axis in range(1, n_axes):
                        entry += plan.strides[stride_row + axis] * outcome[plan.sites[first_axis + axis]]
                    for state in range(state_count):
                        value = values[entry + state * plan.strides[stride_row]]
                        scores[state] = scores[state] * value if is_linear else scores[state] + value
                    stride_row += n_axes
                bucket -= 1
            selected_state = 0
            for state in range(state_count):
                if scores[state] > scores[selected_state]:
                    selected_state = state
            if len(uniforms):
                max_score, total = scores[selected_state], 0.0
                for state in range(state_count):
                    total += scores[state] if is_linear else np.exp(scores[state] - max_score)
                    scores[state] = total
                for state in range(state_count - 1, -1, -1):
                    if scores[state] > uniforms[row, site] * total:
                        selected_state = state
            outcome[site] = selected_state
