"""Tables of speedups: a batched NumPy peer's time per replicate divided by that of `riskmc.run`.

Both sides draw the data, estimate and compute the losses, on one core, in this process. Each side's time is
that of a long run less that of a *tiny run*, which has the fewest possible replicates. A *row* of a table is
one study, and a *cell* is that study at one k.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from timing import measure_min_call_time, time_call

import riskmc
from riskmc.user_functions.native_threads import limit_native_threads

MIN_RUN_SECONDS = 0.1
"""The minimum amount by which a long run outlasts a tiny one."""
MAX_RUN_COUNT = 3
SUFFICIENT_SECONDS = 0.8
"""The total duration of a side's long runs after which it is not run again."""
MAX_GROWTH_FACTOR = 30
TINY_RISKMC_REPLICATES = 2
MIN_RISKMC_REPLICATES = 32
"""The minimum length of a long run, which is enough for riskmc to use its control variates."""
MAX_WARM_UP_K = 300


class Row(NamedTuple):
    """A study, and the peer that runs it."""

    title: str
    config: dict
    """The study without its k."""
    simulate_peer: Callable
    """A function of the config and the number of replicates, which may be 0."""
    max_k: float = math.inf


class Table(NamedTuple):
    rows: list[Row]
    k_values: tuple[int, ...]


class ReplicateTimer:
    """The timer of `run(replicates)`, which lengthens the long run until it takes MIN_RUN_SECONDS."""

    def __init__(self, run, tiny_replicates, min_replicates):
        self._run = run
        self._tiny_replicates = tiny_replicates
        self._replicates = min_replicates
        self._tiny_seconds = math.inf
        self._durations = []

    def time_runs(self):
        """Time one more tiny run and long run, unless the earlier long runs took SUFFICIENT_SECONDS."""
        if sum(self._durations) >= SUFFICIENT_SECONDS:
            return
        tiny_seconds = measure_min_call_time(
            self._run, self._tiny_replicates, repeats=1 if self._durations else 2
        )
        self._tiny_seconds = min(self._tiny_seconds, tiny_seconds)
        seconds, _ = time_call(self._run, self._replicates)
        while not self._durations and (extra_seconds := seconds - self._tiny_seconds) < MIN_RUN_SECONDS:
            target_seconds = 1.5 * MIN_RUN_SECONDS
            growth_factor = target_seconds / max(extra_seconds, target_seconds / MAX_GROWTH_FACTOR)
            self._replicates = math.ceil(self._replicates * growth_factor)
            seconds, _ = time_call(self._run, self._replicates)
        self._durations.append(seconds)

    @property
    def replicate_seconds(self):
        """The seconds per replicate, from the fastest run of each length."""
        return (min(self._durations) - self._tiny_seconds) / (self._replicates - self._tiny_replicates)


def make_riskmc_timer(config):
    """Compile the study's code, and return the timer of its runs."""
    warm_up_config = config | {"k": min(config["k"], MAX_WARM_UP_K)}
    riskmc.run(warm_up_config, replicates=MIN_RISKMC_REPLICATES, threads=1)
    return ReplicateTimer(
        lambda count: riskmc.run(config, replicates=count, threads=1),
        TINY_RISKMC_REPLICATES,
        MIN_RISKMC_REPLICATES,
    )


def measure_replicate_seconds(*timers):
    """Return each timer's seconds per replicate. Their runs alternate, so that drift affects all alike."""
    with limit_native_threads():
        for _ in range(MAX_RUN_COUNT):
            for timer in timers:
                timer.time_runs()
    return [timer.replicate_seconds for timer in timers]


def measure_cell(row, k):
    """Return the seconds per replicate of the peer and of riskmc."""
    config = row.config | {"k": k}
    peer_timer = ReplicateTimer(partial(row.simulate_peer, config), tiny_replicates=0, min_replicates=1)
    return measure_replicate_seconds(peer_timer, make_riskmc_timer(config))


def print_table(table):
    """Measure and print each cell's speedup, with riskmc's nanoseconds per coordinate in brackets."""
    print(f"{'k':32}" + "".join(f"{k:16}" for k in table.k_values))
    for row in table.rows:
        cells = []
        for k in table.k_values:
            if k > row.max_k:
                cells.append("-")
                continue
            peer_seconds, riskmc_seconds = measure_cell(row, k)
            cells.append(f"{peer_seconds / riskmc_seconds:.1f}x ({riskmc_seconds / k * 1e9:.1f})")
        print(f"{row.title:32}" + "".join(f"{cell:>16}" for cell in cells), flush=True)
