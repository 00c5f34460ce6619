"""riskmc on a GPU, against torch.compile and JAX in float64.

    python benchmarks/speed/gpu.py

The peers do the same work as those in peers.py: common random numbers, and the sums of each loss and of its
square. No time includes compilation, and each peer is reported at the best of several batch sizes.
"""

import functools
import math
import os
import time
from pathlib import Path

import peers
lazy import jax
lazy import torch

import riskmc

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
REPLICATES = {"stein": 4e9, "dense": 4e9, "sparse": 1e8, "poisson": 4e9}
VALUES_PER_BATCH = (2**24, 2**27)
MIN_TIMED_SECONDS = 0.5


def _compute_losses(xp, workload, inputs, draws):
    """Return arrays of losses, with replicates on the last axis. `xp` is torch or jax.numpy."""
    if workload == "stein":
        k, norms, constants = inputs
        parallel, orthogonal = draws
        x = norms[:, None, None] + parallel
        s2 = x * x + orthogonal
        cross = 2 * (x * parallel + orthogonal)
        shrinkage = constants[:, None] / s2
        return [k + h * (h * s2 - cross) for h in (shrinkage, xp.clip(shrinkage, None, 1.0))]
    if workload == "poisson":
        theta, constants = inputs
        (z,) = draws
        total = z.sum(1)
        weighted_squares = (z * z / theta).sum(1)
        slope = total / (total + constants[:, None])
        return [slope * slope * weighted_squares - 2 * slope * total + theta.sum()]
    thetas, threshold = inputs
    (noise,) = draws
    theta = thetas[:, None]
    x = theta + noise
    s2 = (x * x).sum(2)
    inner_product = (x * theta).sum(2)
    slope = xp.clip(1 - (noise.shape[1] - 2) / s2, 0.0, None)
    return [
        slope * (slope * s2 - 2 * inner_product) + (theta * theta).sum(2),
        ((noise - xp.clip(x, -threshold, threshold)) ** 2).sum(2),
        ((x * (xp.abs(x) > threshold) - theta) ** 2).sum(2),
    ]


def _sum_loss_moments(xp, workload, inputs, draws):
    """Return the sums of each loss and of its square, shape (2, result rows)."""
    sums = [
        xp.stack([losses.sum(-1), (losses * losses).sum(-1)]).reshape(2, -1)
        for losses in _compute_losses(xp, workload, inputs, draws)
    ]
    return xp.concatenate(sums, 1)


def _convert_inputs(workload, k, to_device):
    """Return the workload's inputs, with arrays converted by `to_device` and scalars to float."""
    inputs = peers.make_inputs(workload, k)
    return [to_device(value) if getattr(value, "ndim", 0) else float(value) for value in inputs]


def _make_torch_peer(workload, k, batch_size):
    """Return a function of the batch index that simulates one batch with torch.compile."""
    options = {"dtype": torch.float64, "device": "cuda"}
    inputs = _convert_inputs(workload, k, functools.partial(torch.tensor, **options))
    score = torch.compile(lambda *draws: _sum_loss_moments(torch, workload, inputs, draws), dynamic=False)
    gamma_shape = torch.tensor((k - 1) / 2, **options).expand(batch_size)

    def run_batch(batch_index):
        if workload == "stein":
            return score(torch.randn(batch_size, **options), 2 * torch._standard_gamma(gamma_shape))
        if workload == "poisson":
            return score(torch.poisson(inputs[0].expand(batch_size, k)))
        return score(torch.randn(batch_size, k, **options))

    return run_batch


def _make_jax_peer(workload, k, batch_size):
    """Return a function of the batch index that simulates one batch with JAX."""
    jax.config.update("jax_enable_x64", True)
    inputs = _convert_inputs(workload, k, jax.numpy.asarray)

    @jax.jit
    def run_batch(batch_index):
        key, chi_square_key = jax.random.split(jax.random.key(batch_index))
        if workload == "stein":
            parallel = jax.random.normal(key, (batch_size,))
            draws = parallel, jax.random.chisquare(chi_square_key, k - 1.0, (batch_size,))
        elif workload == "poisson":
            draws = (jax.random.poisson(key, inputs[0], (batch_size, k)).astype(float),)
        else:
            draws = (jax.random.normal(key, (batch_size, k)),)
        return _sum_loss_moments(jax.numpy, workload, inputs, draws)

    return run_batch


def _measure_peer_rate(make_peer, workload, k, values_per_batch):
    """Return a peer's replicates per second, and the mean risk."""
    values_per_replicate = {"stein": 32, "sparse": 4 * k}.get(workload, k)
    batch_size = 2 ** int(math.log2(values_per_batch / values_per_replicate))
    run_batch = make_peer(workload, k, batch_size)
    float(run_batch(0).sum())  # Compile, and wait for the device.
    batch_count = 2
    seconds = 0.0
    while seconds < MIN_TIMED_SECONDS:
        batch_count *= 2
        start_time = time.perf_counter()
        sums = sum(run_batch(index) for index in range(batch_count))
        risk = float(sums[0].mean()) / (batch_count * batch_size)
        seconds = time.perf_counter() - start_time
    return batch_count * batch_size / seconds, risk


def _measure_riskmc_rate(workload):
    """Return riskmc's replicates per second, and the mean risk."""
    run = functools.partial(riskmc.run, Path(__file__).with_name(f"{workload}.toml"), device="cuda")
    run(replicates=1e6)
    start_time = time.perf_counter()
    risks = run(replicates=REPLICATES[workload])["risk"].to_pylist()
    return REPLICATES[workload] / (time.perf_counter() - start_time), sum(risks) / len(risks)


def main():
    print(f"{torch.cuda.get_device_name()}; million replicates a second")
    print(f"{'':8} {'riskmc':>8} {'torch':>8} {'JAX':>8} {'ratio':>6}  mean risks")
    for workload in REPLICATES:
        k = peers.DEFAULT_K[workload]
        results = [_measure_riskmc_rate(workload)]
        for make_peer in (_make_torch_peer, _make_jax_peer):
            results.append(max(_measure_peer_rate(make_peer, workload, k, size) for size in VALUES_PER_BATCH))
        torch.compiler.reset()
        rates, risks = zip(*results, strict=True)
        assert max(risks) < 1.002 * min(risks), risks
        speedup = rates[0] / max(rates[1:])
        formatted_rates = " ".join(f"{rate / 1e6:8.1f}" for rate in rates)
        formatted_risks = " ".join(f"{risk:.3f}" for risk in risks)
        print(f"{workload:8} {formatted_rates} {speedup:5.1f}x  {formatted_risks}", flush=True)


if __name__ == "__main__":
    main()
