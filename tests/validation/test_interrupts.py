"""Ctrl-C stops a long call within two seconds, and leaves no thread computing."""

import os
import signal
import threading
import time

import pytest

import foes_bayes as fb
from benchmarks.features import (
    FORMULA,
    SAMPLE_OPTIONS,
    create_ergm,
    create_grid,
    create_ising,
    create_network,
    create_rbm,
    create_table,
)

pytestmark = [pytest.mark.validate, pytest.mark.filterwarnings("ignore")]

# Each call runs at scale 1 to load its kernels, and is interrupted at scale 10.
INTERRUPTIBLE_CALLS = {
    "NUTS": lambda scale: fb.RBMModel(create_table(300 * scale), 4).fit(
        10 * scale**4, tune=50, **SAMPLE_OPTIONS
    ),
    "large RBM": lambda scale: fb.StableRBM(200, steps=10 * scale**5).fit(create_table(500, 200)),
    "Ising": lambda scale: fb.IsingModel(create_table(300, 12 + scale)).fit(
        10 * scale**4, tune=50, **SAMPLE_OPTIONS
    ),
    "network": lambda scale: fb.ERGMModel(FORMULA, create_network(50 * scale**2)).fit(
        accuracy=0.05 / scale, **SAMPLE_OPTIONS
    ),
    "tempering": lambda scale: fb.sample(
        create_ising(10), 10 * scale**4, method="tempering", tune=10, outcomes=False, **SAMPLE_OPTIONS
    ),
    "graph chains": lambda scale: fb.sample(
        create_ergm(scale), 10 * scale**5, method="gibbs", outcomes=False, **SAMPLE_OPTIONS
    ),
    "lrep": lambda scale: fb.lrep(create_rbm(20), time_budget=0.1 * scale**3),
    "annealing": lambda scale: fb.log_z(create_rbm(10), "ais", steps=1000 * scale**3, random_seed=0),
    "hypertree": lambda scale: fb.log_z(create_grid(scale**3), "hypertree", width=6),
}


@pytest.mark.parametrize("call", INTERRUPTIBLE_CALLS.values(), ids=INTERRUPTIBLE_CALLS)
def test_sigint_stops_computation_within_two_seconds(call):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    call(1)
    timer, interrupt_time = threading.Timer(4, os.kill, (os.getpid(), signal.SIGINT)), time.monotonic() + 4
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            call(10)
    finally:
        timer.cancel()
    assert time.monotonic() - interrupt_time < 2
    cpu_start = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - cpu_start < 0.2
