"""Searches for the extremes of large RBMs, which move all units at once by matrix products."""

import itertools
from collections.abc import Callable

import numpy as np

from ...algorithms.optimization.maximization import SolverSteps
from ...core.arrays import Array

_POPULATION_SIZE, _STEPS_PER_SELECTION = 48, 16


def anneal_population(
    visible_bias: Array, hidden_bias: Array, weights: Array, propose: Callable[[Array], float]
) -> SolverSteps:
    """Maximise by alternating layer updates under decreasing noise, replacing the least fit members by the fittest."""
    (n_visible, n_hidden), rng = weights.shape, np.random.default_rng(0)
    step_seconds = 3e-5 + _POPULATION_SIZE * (5e-11 * n_visible * n_hidden + 6e-9 * (n_visible + n_hidden))
    yield 5 * step_seconds
    visible_bias, hidden_bias, weights = (
        block.astype(np.float32) for block in (visible_bias, hidden_bias, weights)
    )
    transposed_weights = weights.T.copy()
    noise_pool = (rng.logistic(size=4 * _POPULATION_SIZE * max(n_visible, n_hidden)) / 2).astype(np.float32)
    # Each unit's noise is on the scale of its field at a random outcome.
    hidden_scale = np.sqrt(np.square(weights).sum(axis=0))
    visible_scale = np.sqrt(np.square(weights) @ np.tanh(hidden_scale) ** 2)

    def draw_noise(scale: Array) -> Array:
        offset = rng.integers(len(noise_pool) - _POPULATION_SIZE * len(scale))
        return (
            noise_pool[offset : offset + _POPULATION_SIZE * len(scale)].reshape(_POPULATION_SIZE, -1) * scale
        )

    replaced_count = _POPULATION_SIZE // 8
    for step_count in itertools.chain([40, 640], itertools.repeat(2000)):
        spins, fitness = np.sign(draw_noise(np.ones(n_visible, np.float32))), np.zeros(_POPULATION_SIZE)
        for step, temperature in enumerate(np.linspace(0.9, 0.15, step_count, dtype=np.float32), 1):
            yield step_seconds
            fields = spins @ weights + hidden_bias
            abs_fields = np.abs(fields)
            fitness += spins @ visible_bias + (
                abs_fields + np.log1p(np.exp(-2 * np.minimum(abs_fields, 20)))
            ).sum(axis=1)
            if step % _STEPS_PER_SELECTION == 0:
                fitness_order = np.argsort(fitness)
                fields[fitness_order[:replaced_count]], fitness[:] = (
                    fields[fitness_order[-replaced_count:]],
                    0.0,
                )
                if step > 0.7 * step_count:
                    propose(spins[fitness_order[-1]] > 0)
            spins = np.sign(
                np.tanh(fields + draw_noise(temperature * hidden_scale)) @ transposed_weights
                + visible_bias
                + draw_noise(temperature * visible_scale)
            )


def minimize_with_vertex_reward(
    visible_bias: Array, hidden_bias: Array, weights: Array, propose: Callable[[Array], float]
) -> SolverSteps:
    """Minimise on the solid cube with an increasing reward for vertices. For large RBMs this outperforms annealing."""
    (n_visible, n_hidden), rng = weights.shape, np.random.default_rng(0)
    step_seconds = 2e-5 + 2e-10 * n_visible * n_hidden + 1e-8 * (n_visible + n_hidden)
    yield 20 * step_seconds
    visible_bias, hidden_bias, weights = (
        block.astype(np.float32) for block in (visible_bias, hidden_bias, weights)
    )
    squared_row_norms = np.square(weights).sum(axis=1)
    transposed_weights = weights.T.copy()
    power_iterate = rng.standard_normal(n_visible, np.float32)
    # Smoothing log cosh on the scale of the fields prevents large weights from stalling the descent.
    smoothing_scale = max(1.0, float(np.sqrt(squared_row_norms.sum() / max(n_hidden, 1))) / 4)
    for _ in range(10):
        power_iterate = weights @ (power_iterate @ weights) / (np.linalg.norm(power_iterate) + 1e-30)
    step_size = 1.5 * smoothing_scale / max(float(np.linalg.norm(power_iterate)), 1e-12)
    steps_per_yield = max(1, int(0.05 / step_seconds))
    for step_count in (300, 1000, 3000):
        points = rng.normal(0, 0.1, (2, n_visible)).astype(np.float32)
        velocity = np.zeros_like(points)
        for step in range(step_count):
            if step % steps_per_yield == 0:
                yield min(steps_per_yield, step_count - step) * step_seconds
            vertex_reward = 0.45 * step / step_count / smoothing_scale * squared_row_norms
            velocity = 0.99 * velocity + step_size * (
                vertex_reward * points
                - visible_bias
                - np.tanh((points @ weights + hidden_bias) / smoothing_scale) @ transposed_weights
            )
            points += velocity
            velocity[np.abs(points) > 1] = 0
            np.clip(points, -1, 1, out=points)
        for vertex in points > 0:
            propose(vertex)
