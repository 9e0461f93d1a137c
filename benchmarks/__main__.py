"""Run every ``bench_*`` module, or the named ones, each in a process of its own."""

import argparse
import importlib
import os
import resource
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import report_metric

benchmark_names = sorted(
    path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py")
)
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("benchmarks", nargs="*", help=f"any of: {', '.join(benchmark_names)}")
parser.add_argument("--shared", type=Path, default=Path("../shared"))
parser.add_argument("--in-process", action="store_true", help=argparse.SUPPRESS)
options = parser.parse_args()

if options.in_process:
    importlib.import_module(f"benchmarks.bench_{options.benchmarks[0]}").main(options.shared / "data")
    report_metric(
        "peak memory of this benchmark", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, "MB"
    )
else:
    # Idle BLAS threads spin, which would be charged to whichever side is being timed.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    failed_names = []
    for name in options.benchmarks or benchmark_names:
        print(name, flush=True)
        command = [sys.executable, "-m", "benchmarks", name, "--in-process", "--shared", str(options.shared)]
        if subprocess.run(command, env=environment, check=False).returncode:
            failed_names.append(name)
    sys.exit(f"failed: {', '.join(failed_names)}" if failed_names else 0)
