"""Time R's ashr::ash, run through riskmc, beside the built-in `ash`. It needs R, ashr and the extra [r].

Each time is the difference between a long and a short run on one core, which excludes starting R and
compiling. The last line is the cost of a call of an R function that does nothing.
"""

from timing import measure_min_call_time

import riskmc

ASHR = {
    "name": "r:ashr::ash",
    "mixcompdist": "normal",
    "inputs": {"sebetahat": "sigma"},
    "outputs": {"estimate": "result$PosteriorMean"},
}
DIMENSIONS = (100, 1000)
MIN_REPLICATE_COUNT = 20
R_REPLICATE_COUNT = 200
BUILTIN_REPLICATE_COUNT = 5000
OVERHEAD_REPLICATE_COUNT = 20_000


def measure_replicate_milliseconds(estimator, k, replicate_count):
    """Return the marginal time of one replicate."""
    config = {"k": k, "theta": {"shape": "sparse", "count": k // 10, "value": 3}, "estimator": estimator}
    short_seconds, long_seconds = (
        measure_min_call_time(riskmc.run, config, model="normal", replicates=count, threads=1, repeats=2)
        for count in (MIN_REPLICATE_COUNT, MIN_REPLICATE_COUNT + replicate_count)
    )
    return 1000 * (long_seconds - short_seconds) / replicate_count


def main():
    for k in DIMENSIONS:
        r_time = measure_replicate_milliseconds(ASHR, k, R_REPLICATE_COUNT)
        builtin_time = measure_replicate_milliseconds("ash", k, BUILTIN_REPLICATE_COUNT)
        print(f"k = {k}: ashr {r_time:.1f} ms, ash {builtin_time:.3f} ms, ratio {r_time / builtin_time:.0f}")
    overhead = measure_replicate_milliseconds("r:function(x) x", DIMENSIONS[0], OVERHEAD_REPLICATE_COUNT)
    print(f"k = {DIMENSIONS[0]}: a call of R takes {overhead:.2f} ms")


if __name__ == "__main__":
    main()
