"""A family defined outside the package, with its own exact solver, exact sampler, maximizers and Markov chain."""

import numpy as np
import pandas as pd
from scipy import special

import foes_bayes as fb
from foes_bayes.families.base import CHANGE, MOVE


def compute_site_rule(request, reals, integers, workspace, x, site, state):
    if request == MOVE:
        return 0.0
    equal_neighbor_count = 0.0
    if request == CHANGE:
        for neighbor in (site - 1, site + 1):
            if 0 <= neighbor < len(x):
                equal_neighbor_count += int(x[neighbor] == state) - int(x[neighbor] == x[site])
    else:
        for index in range(1, len(x)):
            equal_neighbor_count += x[index] == x[index - 1]
    return reals[0] * equal_neighbor_count


class SpinChain(fb.Family):
    """Spins on a path, with log weight ``coupling`` times the number of equal neighbours."""

    alphabet = np.array([-1, 1])

    def __init__(self, coupling, length):
        self.coupling, self.length = np.array(coupling, dtype=float).reshape(1), length

    @property
    def n_sites(self):
        return self.length

    @property
    def parameters(self):
        return {"coupling": self.coupling}

    def _rebuild(self, parameters):
        return SpinChain(parameters["coupling"], self.length)

    def _log_weights(self, states):
        return self.coupling * (states[:, 1:] == states[:, :-1]).sum(axis=1)

    def site_rule(self):
        return fb.SiteRule(compute_site_rule, self.coupling, np.zeros(0, dtype=np.int64), work_size=0)

    def draw_states(self, draw_count, rng):
        flips = rng.random((draw_count, self.length)) < special.expit(-self.coupling)
        flips[:, 0] = rng.random(draw_count) < 0.5
        return flips.cumsum(axis=1) % 2


class IndependenceChain:
    """A chain whose every sweep is an independent draw."""

    def __init__(self, family, rng):
        self.family, self.rng = family, rng

    def burn(self, sweeps):
        pass

    def trace(self, draws, thin, outcomes):
        return fb.Trace.from_states(self.family, self.family.draw_states(draws, self.rng)[None])


@fb.get_exact_solver.register(SpinChain)
def get_solver(family, **_):
    log_z = np.log(2) + (family.length - 1) * np.logaddexp(0, family.coupling[0])
    return fb.ExactMethod("product over bonds", lambda: log_z, lambda: np.full(2 * family.length, 0.5))


@fb.get_exact_sampler.register(SpinChain)
def get_sampler(family, **_):
    return "independent bonds", family.draw_states


@fb.create_maximizers.register(SpinChain)
def create_maximizers(family, seconds):
    candidates = np.outer([0, 1], np.arange(family.n_sites) % 2)  # all bonds agree, or none does
    log_weights = family._log_weights(candidates)
    return tuple(
        fb.MaximizationState(values.max(), values.max(), candidates[values.argmax()], "closed form")
        for values in (log_weights, -log_weights)
    )


@fb.create_chain.register(SpinChain)
def create_chain(family, target, method, start, rng):
    if method == "gibbs":
        return IndependenceChain(family, rng)
    return fb.create_chain.default(family, target, method, start, rng)


@fb.get_term_ranges.register(SpinChain)
def get_term_ranges(family, members):
    return pd.DataFrame({"bonds": [abs(member.coupling[0]) * (member.length - 1) for member in members]})


@fb.get_size_sequence.register(SpinChain)
def get_size_sequence(family):
    return lambda length: SpinChain(family.coupling, length), "sites", [4, 8, 12]
