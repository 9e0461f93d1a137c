"""Every public feature on one core, at a base size and at ten times the data. ``FEATURES=pattern`` filters them.

"Cold" is the first call in a process, which loads the compiled kernels, and "Warm" is the second. "Interrupt
latency" is the maximum CPU time for which the large call could not have handled SIGINT.
"""

import contextlib
import multiprocessing
import os
import re
import resource
import signal
import tempfile
import time
import warnings

import numpy as np

import foes_bayes as fb
from benchmarks.features import FEATURES
from benchmarks.harness import time_call

TIMEOUT_SECONDS = 300


def benchmark_feature(name):
    warnings.simplefilter("ignore")
    with (
        tempfile.TemporaryDirectory() as working_directory,
        contextlib.chdir(working_directory),
        fb.workers(cores=1),
    ):
        small_call = FEATURES[name](1)
        cold_seconds, warm_seconds = time_call(small_call)[1], time_call(small_call)[1]
        large_call, signal_times = FEATURES[name](10), [time.thread_time()]
        signal.signal(signal.SIGALRM, lambda *_: signal_times.append(time.thread_time()))
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        try:
            large_result = f"{time_call(large_call)[1]:.2f}"
        except fb.LimitError:
            large_result = "LimitError"
        signal.setitimer(signal.ITIMER_REAL, 0)
        interrupt_latency = np.diff([*signal_times, time.thread_time()]).max()
    peak_memory_kb = max(
        resource.getrusage(usage_scope).ru_maxrss
        for usage_scope in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    print(
        f"| {name} | {cold_seconds:.2f} | {warm_seconds:.2f} | {large_result} "
        f"| {peak_memory_kb / 1024:.0f} | {interrupt_latency:.1f} |",
        flush=True,
    )


def main(data_directory):
    print(
        "| Feature | Cold, CPU s | Warm | 10x size | Peak MB | Interrupt latency, s |\n|---|--:|--:|--:|--:|--:|",
        flush=True,
    )
    failed_names = []
    for name in filter(re.compile(os.environ.get("FEATURES", "")).search, FEATURES):
        process = multiprocessing.get_context("fork").Process(target=benchmark_feature, args=(name,))
        process.start()
        process.join(TIMEOUT_SECONDS)
        if process.is_alive():
            process.kill()
            process.join()
            print(f"| {name} | the three calls took over {TIMEOUT_SECONDS} s | | | | |", flush=True)
            continue
        failed_names += [name] * bool(process.exitcode)
    if failed_names:
        raise SystemExit(f"failed: {failed_names}")
