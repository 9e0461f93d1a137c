"""Timing and reporting. Each benchmark module has ``main(data_directory)``, the path of the reference data."""

import os
import statistics
import time


def get_cpu_seconds():
    """Return the CPU seconds of this process and of its finished children."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def time_call(function):
    """Return a call's result, CPU seconds and wall seconds."""
    cpu_start, wall_start = get_cpu_seconds(), time.perf_counter()
    result = function()
    return result, get_cpu_seconds() - cpu_start, time.perf_counter() - wall_start


def measure_cpu_per_call(function, repeats=5, min_seconds=0.1):
    """Return the median CPU seconds of a call, after one call that warms the caches."""
    function()
    call_count = max(1, int(min_seconds / max(time_call(function)[1], 1e-6)))

    def run_batch():
        for _ in range(call_count):
            function()

    return statistics.median(time_call(run_batch)[1] / call_count for _ in range(repeats))


def report_metric(name, value, unit="", *, min_target=None, max_target=None):
    """Print one metric, and its target if it has one."""
    target_status = ""
    if min_target is not None:
        target_status = f"target >= {min_target:g}: {'met' if value >= min_target else 'MISSED'}"
    if max_target is not None:
        target_status = f"target <= {max_target:g}: {'met' if value <= max_target else 'MISSED'}"
    print(f"  {name:<72}{value:>11.4g} {unit:<10}{target_status}", flush=True)
