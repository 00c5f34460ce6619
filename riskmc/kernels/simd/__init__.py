"""The SIMD kernels: specialised CPU code for φ estimators and coordinate rules, on normal and Poisson data.

A φ estimator has the form (1 − φ(s)/s)X, where s is the total count, or the squared norm of X about its
centre: 0, or its mean if *centred*. A coordinate rule (or rule) estimates each θᵢ from xᵢ, ΣX and ΣX². Normal
data are in units of σ throughout, and ε = X − θ is the noise.

Terms:
    tile: A set of consecutive replicates that are processed together. The last axis of every workspace array
        runs over them, so that each innermost loop vectorises. That axis has the length `tile_width`.
    lane: One replicate of a tile, and so one index of that axis. The first `lane_count` lanes are in use.
    block: At most 8 consecutive coordinates, for all the lanes of a tile. A block fits in the L1 cache.
    row: One θ with one estimator and its parameter values.
    sampling variant (variant): One θ, centred or not and importance-sampled or not. It has a contiguous range
        of rows, which share its data and its control variates.
    tail variant: An extra variant, stored last. If several θ end in a run of the same value, it sums those
        coordinates once for all of them.
    group: 2**log2_group_size consecutive replicates, which are summed together.
    excess: An estimator's loss minus that of the ordinary estimator, X, in the same replicate.
    series: The sums, by group, of one row's excess or of one control variate of one variant.

There are two paths. `sufficient_path` draws each replicate's sufficient statistics directly, in O(1).
`full_path` draws every coordinate, one block at a time. `kernel` compiles and calls them.

The GPU kernels reuse `inputs` and the scalar functions of `sufficient_statistics`, `excess` and
`importance_sampling`, so those functions must compile for both targets.
"""
