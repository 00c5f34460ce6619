"""Requests loop interleaving from LLVM, so that each iteration processes several SIMD vectors.

In a long dependency chain, such as a random number generator or a polynomial, a single vector leaves the
processor idle. Unless a loop has this hint, LLVM interleaves it only if it is short.
"""

from llvmlite import ir as llvm_ir

from riskmc.jit.numba_internals.indexing import DirectIndexingLowering
from riskmc.jit.numba_internals.pipeline import KernelCompiler
from riskmc.jit.options import override_options

INTERLEAVE_COUNT = 4


class _InterleavingLowering(DirectIndexingLowering):
    """A translation to LLVM IR that attaches `llvm.loop.interleave.count` to every loop."""

    loop_hints = (
        *DirectIndexingLowering.loop_hints,
        ("llvm.loop.interleave.count", llvm_ir.IntType(32)(INTERLEAVE_COUNT)),
    )


class _InterleavingCompiler(KernelCompiler):
    lowering_class = _InterleavingLowering


interleave_loops = override_options(pipeline_class=_InterleavingCompiler, forceinline=False)
"""Decorator that interleaves a function's loops. They compile slowly, so it also implies `no_inline`."""
