"""The CUDA implementation of the `Device` protocol. No other module imports the optional CUDA package."""

import warnings
from collections.abc import Callable, Mapping
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from numba_cuda_mlir import cuda

from riskmc.arrays import FloatArray
from riskmc.errors import RiskmcError
from riskmc.jit.linker import LinkedValue, Linker, define_function
from riskmc.kernels.gpu.thread_functions import DeviceArray
from riskmc.numerics import elementary, normal

THREADS_PER_BLOCK = 128

type CudaKernel = Any
"""A kernel object of the untyped CUDA package."""

KERNEL_TEMPLATE = """
def kernel(thread_count, {arguments}):
    thread_index = cuda.grid(1)
    if thread_index < thread_count:
        thread_function(thread_index, {arguments})
"""


def _create_substitutes(libdevice: ModuleType) -> dict[object, Callable[..., object]]:
    """Map each function that cannot run on a GPU as written to one from libdevice, CUDA's maths library.

    On a GPU a scalar has no `view` method. A multiplication and an addition are also fused unless libdevice
    performs them, whereas `multiply_add` must round after each.
    """

    def reinterpret_bits_as_double(bits: np.uint64) -> object:
        return libdevice.longlong_as_double(np.int64(bits))

    def reinterpret_double_as_bits(value: float) -> np.uint64:
        return np.uint64(libdevice.double_as_longlong(value))

    def reinterpret_bits_as_single(bits: np.uint32) -> object:
        return libdevice.int_as_float(np.int32(bits))

    def reinterpret_single_as_bits(value: np.float32) -> np.uint32:
        return np.uint32(libdevice.float_as_int(value))

    def multiply_add_unfused(a: float, b: float, c: float) -> object:
        return libdevice.fadd_rn(libdevice.fmul_rn(np.float32(a), np.float32(b)), np.float32(c))

    return {
        elementary.float_from_bits: reinterpret_bits_as_double,
        elementary.float_to_bits: reinterpret_double_as_bits,
        normal.float32_from_bits: reinterpret_bits_as_single,
        normal.float32_to_bits: reinterpret_single_as_bits,
        normal.multiply_add: multiply_add_unfused,
    }


class CudaDevice:
    """An NVIDIA GPU, accessed through `cuda_module`, which is `numba_cuda_mlir.cuda`."""

    def __init__(self, cuda_module: ModuleType) -> None:
        self._cuda = cuda_module
        self._kernels_by_digest: dict[str, CudaKernel] = {}
        self._substitutes = {
            original: LinkedValue(self._compile_device_function(substitute, {}), substitute.__name__)
            for original, substitute in _create_substitutes(cuda_module.libdevice).items()
        }

    def _compile_device_function(
        self, function: Callable[..., object], options: Mapping[str, object]
    ) -> object:
        """Wrap `function` as a CUDA device function. The linker's CPU `options` do not apply."""
        return self._cuda.jit(device=True)(function)

    def create_linker(self, bindings: Mapping[str, object]) -> Linker:
        """Return a linker that compiles functions for the GPU with `bindings` as compile-time constants."""
        return Linker({}, bindings, self._compile_device_function, self._substitutes)

    def copy_to_device(self, array: NDArray[np.generic]) -> DeviceArray:
        """Return a contiguous copy of `array` in GPU memory."""
        return self._cuda.to_device(np.ascontiguousarray(array))

    def allocate_array(self, size: int) -> DeviceArray:
        """Return an uninitialised float64 array of shape (size,) in GPU memory."""
        return self._cuda.device_array(size, np.float64)

    def copy_to_host(self, array: DeviceArray) -> FloatArray:
        """Return a copy of `array` in host memory."""
        host_array: FloatArray = array.copy_to_host()
        return host_array

    def get_kernel(self, thread_function: LinkedValue, argument_count: int) -> CudaKernel:
        """Return the cached CUDA kernel in which each thread calls `thread_function` with its index first."""
        digest = thread_function.digest
        if digest not in self._kernels_by_digest:
            arguments = ", ".join(f"argument{i}" for i in range(argument_count))
            source = KERNEL_TEMPLATE.format(arguments=arguments)
            kernel = define_function(source, cuda=self._cuda, thread_function=thread_function.value)
            self._kernels_by_digest[digest] = self._cuda.jit(kernel)
        return self._kernels_by_digest[digest]

    def launch_threads(self, thread_function: LinkedValue, thread_count: int, *arguments: object) -> None:
        """Call thread_function(thread_index, *arguments) for each index in range(thread_count)."""
        kernel = self.get_kernel(thread_function, len(arguments))
        thread_block_count = -(-thread_count // THREADS_PER_BLOCK)
        with warnings.catch_warnings(action="ignore"):  # CUDA warns about small grids.
            kernel[thread_block_count, THREADS_PER_BLOCK](thread_count, *arguments)


@cache
def _open_device() -> CudaDevice:
    """Import the CUDA package, create a context and return the device."""
    try:
        cuda.current_context()
    except Exception as error:
        first_sentence = " ".join(str(error).split()).partition(". ")[0]
        raise RiskmcError(
            f"--device cuda requires an NVIDIA GPU and the extra [gpu], but CUDA failed to initialise "
            f'({first_sentence}). Run `pip install ".[gpu]"` in a clone of riskmc, or use --device cpu.'
        ) from None
    return CudaDevice(cuda)


def get_cuda_device() -> CudaDevice:
    """Return this process's CUDA device, opening it on first use. Raise RiskmcError if there is none."""
    return _open_device()
