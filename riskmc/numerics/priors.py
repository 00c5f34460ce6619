"""Draws of θ from a prior. Each function is compiled for one family, the compile-time constant FAMILY.

A draw's *address* is its arguments of `generate_bits`, in which `position` is its index within the replicate.
A *tile* has one replicate in each SIMD *lane*.

The array `parameters` holds, for each family:

    normal: mean, sd            laplace: mean, scale            uniform: low, high
    gamma: mean, sd             student_t: mean, scale, df      beta: alpha, beta
    mixture: the weight, mean and sd of each normal component in turn
"""

import math
from functools import cache

import numpy as np

from riskmc.arrays import FloatArray
from riskmc.jit.bindings import declare_binding
from riskmc.jit.function_pointers import FunctionPointer, Pointer, make_indirect_call
from riskmc.jit.linker import compile_function_pointer
from riskmc.numerics import MIN_MEAN
from riskmc.numerics.beta import draw_beta, draw_beta_tile
from riskmc.numerics.elementary import exp, log
from riskmc.numerics.gamma import draw_gamma, try_draw_gamma
from riskmc.numerics.normal import box_muller
from riskmc.numerics.philox import (
    PURPOSE_PRIOR,
    PURPOSE_PRIOR_GAMMA,
    RETRY_STRIDE,
    bits_to_uniform,
    generate_bits,
)

FAMILIES = ("normal", "laplace", "uniform", "mixture", "gamma", "student_t", "beta")
"""The names of the families. Those from "gamma" onwards need gamma variates."""
NORMAL, LAPLACE, UNIFORM, MIXTURE, GAMMA, STUDENT_T, BETA = range(len(FAMILIES))
FAMILY: int = declare_binding("FAMILY")
MEAN_SQUARE_FAMILY = "gamma"
"""The family of χ²/df, the ratio of an estimated variance to the true one."""

PARAMETERS_PER_COMPONENT = 3


def compute_mean_square_parameters(df: float) -> FloatArray:
    """Return the parameters with which MEAN_SQUARE_FAMILY draws χ²/df: its mean and sd."""
    return np.array([1, math.sqrt(2 / df)])


def _is_boosted(parameters: Pointer) -> bool:
    """Return whether a gamma prior has a shape a < 1, and so is drawn as Gamma(a + 1) times U^(1/a)."""
    return bool(parameters[0] < parameters[1])


def _scale_gamma_variate(gamma_variate: float, parameters: Pointer) -> float:
    """Return the θ of a gamma prior, given a variate of unit scale. The lower limit keeps 1/θ finite."""
    return float(max(gamma_variate * (parameters[1] ** 2 / parameters[0]), MIN_MEAN))


def _compute_gamma_shape(parameters: Pointer) -> float:
    """Return the shape of the gamma variate to draw: df/2 for a t prior, or (mean/sd)², plus 1 if boosted."""
    if FAMILY == STUDENT_T:
        return float(0.5 * parameters[2])
    return float((parameters[0] / parameters[1]) ** 2 + _is_boosted(parameters))


def _draw_given_gamma(
    gamma_variate: float, seed: int, replicate: int, position: int, parameters: Pointer, parameter_count: int
) -> float:
    """Return θ for any family but beta. Only the gamma and t families read `gamma_variate`."""
    bits, extra_bits = generate_bits(seed, replicate, position, PURPOSE_PRIOR)
    theta: float
    if FAMILY == NORMAL:
        theta = parameters[0] + parameters[1] * box_muller(bits)[0]
    elif FAMILY == LAPLACE:
        theta = parameters[0] + parameters[1] * log(bits_to_uniform(bits) / bits_to_uniform(extra_bits))
    elif FAMILY == STUDENT_T:
        conditional_sd = parameters[1] * math.sqrt(0.5 * parameters[2] / gamma_variate)
        theta = parameters[0] + conditional_sd * box_muller(bits)[0]
    elif FAMILY == UNIFORM:
        theta = parameters[0] + (parameters[1] - parameters[0]) * bits_to_uniform(bits)
    elif FAMILY == GAMMA:
        if _is_boosted(parameters):
            gamma_variate *= exp(log(bits_to_uniform(bits)) * (parameters[1] / parameters[0]) ** 2)
        theta = _scale_gamma_variate(gamma_variate, parameters)
    else:  # MIXTURE. A uniform variate selects the component.
        offset = 0
        residual = bits_to_uniform(extra_bits)
        while offset + PARAMETERS_PER_COMPONENT < parameter_count and residual > parameters[offset]:
            residual -= parameters[offset]
            offset += PARAMETERS_PER_COMPONENT
        theta = parameters[offset + 1] + parameters[offset + 2] * box_muller(bits)[0]
    return theta


def draw_prior(seed: int, replicate: int, position: int, parameters: Pointer, parameter_count: int) -> float:
    """Return one coordinate of θ.

    Args:
        seed, replicate, position: The address of the draw.
        parameters, parameter_count: The family's parameters, and their number.
    """
    if FAMILY == BETA:
        return draw_beta(parameters[0], parameters[1], seed, replicate, position)
    gamma_variate = 0.0
    if FAMILY >= GAMMA:
        shape = _compute_gamma_shape(parameters)
        gamma_variate = draw_gamma(shape, seed, replicate, position, PURPOSE_PRIOR_GAMMA)
    return _draw_given_gamma(gamma_variate, seed, replicate, position, parameters, parameter_count)


def draw_prior_tile(
    parameters: Pointer,
    out: Pointer,
    parameter_count: int,
    seed: int,
    first_replicate: int,
    lane_count: int,
    position: int,
) -> float:
    """Compute `draw_prior` for consecutive replicates, with the first attempts at gamma variates vectorised.

    Args:
        parameters, parameter_count: The family's parameters, and their number.
        out: The output, of length `lane_count`.
        seed, first_replicate, position: The address of the draw in lane 0.
        lane_count: The number of replicates.

    Returns:
        0.0, because a function that is called by address must return a float.
    """
    if FAMILY == BETA:
        draw_beta_tile(parameters[0], parameters[1], out, seed, first_replicate, lane_count, position)
        return 0.0
    if FAMILY >= GAMMA:
        shape = _compute_gamma_shape(parameters)
        for lane in range(lane_count):
            replicate = first_replicate + lane
            proposal_bits, acceptance_bits = generate_bits(seed, replicate, position, PURPOSE_PRIOR_GAMMA)
            out[lane] = try_draw_gamma(shape, proposal_bits, acceptance_bits)
        retry_purpose = PURPOSE_PRIOR_GAMMA + RETRY_STRIDE
        for lane in range(lane_count):
            if out[lane] < 0.0:  # The first attempt was rejected.
                out[lane] = draw_gamma(shape, seed, first_replicate + lane, position, retry_purpose)
    if FAMILY == GAMMA and not _is_boosted(parameters):  # No more random bits are needed.
        for lane in range(lane_count):
            out[lane] = _scale_gamma_variate(out[lane], parameters)
        return 0.0
    for lane in range(lane_count):
        replicate = first_replicate + lane
        out[lane] = _draw_given_gamma(out[lane], seed, replicate, position, parameters, parameter_count)
    return 0.0


call_prior_tile = make_indirect_call(draw_prior_tile)


@cache
def compile_prior_sampler(family: str) -> FunctionPointer:
    """Return `draw_prior_tile`, compiled for one of FAMILIES."""
    return compile_function_pointer(draw_prior_tile, FAMILY=FAMILIES.index(family))
