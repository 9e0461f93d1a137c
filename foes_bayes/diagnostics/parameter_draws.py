"""Many parameter values of one family."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import validate_finite_array
from ..core.errors import InputError, create_unknown_name_error
from ..families.base import Family

_TASK_SECONDS = 0.1


class ParameterDraws:
    """Parameter blocks with a first axis of draws. Omitted blocks take the values of ``template``."""

    def __init__(self, template: Family, parameters: Mapping[str, ArrayLike]) -> None:
        default_blocks, draw_count, drawn_blocks = template.parameters, None, {}
        for name, values in parameters.items():
            if name not in default_blocks:
                raise create_unknown_name_error("parameter", name, default_blocks)
            drawn_blocks[name] = validate_finite_array(
                f"The draws of {name}", values, (draw_count, *default_blocks[name].shape)
            )
            draw_count = len(drawn_blocks[name])
        if not draw_count:
            raise InputError("There are no draws of any parameter.")
        self.template, self._draw_count = template, draw_count
        self.blocks = {
            name: drawn_blocks.get(name, np.broadcast_to(value, (draw_count, *value.shape)))
            for name, value in default_blocks.items()
        }

    def __len__(self) -> int:
        return self._draw_count

    def create_distribution(self, draw_index: int) -> Any:
        """Return the distribution at one draw."""
        return self.template._rebuild({name: block[draw_index] for name, block in self.blocks.items()})

    def split_into_tasks(self, seconds_per_draw: float) -> list[tuple[Self]]:
        """Split the draws into parallel tasks."""
        draws_per_task, tasks = max(1, int(_TASK_SECONDS / seconds_per_draw)), []
        for offset in range(0, len(self), draws_per_task):
            task_draws = copy.copy(self)
            task_draws.blocks = {
                name: np.require(block[offset : offset + draws_per_task], None, ["C", "W"])
                for name, block in self.blocks.items()
            }
            task_draws._draw_count = min(draws_per_task, len(self) - offset)
            tasks.append((task_draws,))
        return tasks
