"""Wall-clock timing of function calls and of subprocesses."""

import subprocess
import sys
import time
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).parent
RISKMC_COMMAND = sys.executable, "-m", "riskmc"


def time_call(function, *arguments, **keywords):
    """Return the elapsed seconds and the result of one call."""
    start_time = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - start_time, result


def time_process(*command, **options):
    """Return the elapsed seconds and the standard output of one subprocess."""
    arguments = list(map(str, command))
    return time_call(subprocess.check_output, arguments, text=True, stderr=subprocess.PIPE, **options)


def measure_min_call_time(function, *arguments, repeats, **keywords):
    """Return the minimum elapsed seconds over `repeats` calls."""
    return min(time_call(function, *arguments, **keywords)[0] for _ in range(repeats))


def measure_min_process_time(*command, repeats=3, **options):
    """Return the minimum elapsed seconds over `repeats` runs of a subprocess."""
    return min(time_process(*command, **options)[0] for _ in range(repeats))
