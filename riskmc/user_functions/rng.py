"""Random numbers for users' functions. They depend only on the seed, the replicate and the purpose.

A stream is the sequence of random numbers for one such triple. `rng` is the generator that a user's function
receives as its argument of that name.
"""

import hashlib
import pickle
import random
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskmc.jit.numba_internals.numpy_seeding import ISpawnableSeedSequence


class Purpose(IntEnum):
    """The role of the user code that draws. If a value changes, increment philox.STREAM_VERSION."""

    DATA = 0
    BATCHED_DATA = 1
    ESTIMATOR = 2
    SCORING = 3  # Losses and metrics.
    IMPORT = 4  # A module's top-level code.


def _hash_key(seed: int, replicate: int, purpose: int, consumer: bytes = b"") -> bytes:
    """Return 32 bytes of generator state. `consumer` separates the global generators' stream from `rng`'s."""
    return hashlib.blake2s(struct.pack("<3Q", seed, replicate, purpose) + consumer).digest()


class _ReplicateSeedSequence(ISpawnableSeedSequence):
    """A SeedSequence that is built on demand, so that `rng.spawn` also depends on the replicate."""

    key = (0, 0, 0)  # The seed, the replicate and the purpose.
    child_count = 0

    def _build_sequence(self) -> np.random.SeedSequence:
        """Build the SeedSequence of the current replicate."""
        seed, replicate, purpose = self.key
        spawn_key = (purpose, *divmod(replicate, 2**32))
        return np.random.SeedSequence(seed, spawn_key=spawn_key, n_children_spawned=self.child_count)

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> NDArray[np.uint32 | np.uint64]:
        return self._build_sequence().generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> Any:
        children = self._build_sequence().spawn(n_children)
        self.child_count += n_children
        return children


class ReplicateGenerator:
    """The source of `rng`: one PCG64, reseeded for each replicate. A new one would take 5 times as long."""

    def __init__(self, seed: int, purpose: Purpose) -> None:
        self._seed = seed
        self._purpose = int(purpose)
        self._seed_sequence = _ReplicateSeedSequence()
        self._bit_generator = np.random.PCG64(self._seed_sequence)  # type: ignore[arg-type]
        self._generator = np.random.Generator(self._bit_generator)
        self._state = dict(self._bit_generator.state)

    def reset_stream(self, replicate: int) -> np.random.Generator:
        """Return the generator, at the start of the stream of `replicate`."""
        key = (self._seed, replicate, self._purpose)
        self._seed_sequence.key = key
        self._seed_sequence.child_count = 0
        digest = _hash_key(*key)
        self._state["state"] = {"state": int.from_bytes(digest[:16]), "inc": int.from_bytes(digest[16:]) | 1}
        self._bit_generator.state = self._state  # type: ignore[assignment]
        return self._generator


def seed_global_generators(seed: int, replicate: int, purpose: Purpose) -> None:
    """Seed NumPy's and Python's global generators, independently of each other and of `rng`.

    Args:
        seed: The study's seed.
        replicate: The zero-based index of the replicate.
        purpose: The role of the function that will draw from them.
    """
    digest = _hash_key(seed, replicate, purpose, b"global")
    np.random.seed(np.frombuffer(digest[:16], "<u4"))
    random.seed(int.from_bytes(digest[16:]))


type GlobalState = tuple[bytes, tuple[object, ...]]
"""NumPy's state, pickled so that it can be compared, and Python's."""


def get_global_state() -> GlobalState:
    """Return the state of NumPy's and Python's global generators."""
    return pickle.dumps(np.random.get_state(legacy=False)), random.getstate()


def set_global_state(state: GlobalState) -> None:
    """Restore a result of `get_global_state`."""
    numpy_state, python_state = state
    np.random.set_state(pickle.loads(numpy_state))
    random.setstate(python_state)


_OTHER_THREADS_GENERATOR = random.Random()


def _restrict_to_thread(name: str, thread_id: int) -> Callable[..., object]:
    """Wrap a function of `random`, so that other threads draw from another generator."""
    function = getattr(random, name)
    fallback = getattr(_OTHER_THREADS_GENERATOR, name)

    def dispatch_call(*arguments: object, **keywords: object) -> object:
        target = function if threading.get_ident() == thread_id else fallback
        return target(*arguments, **keywords)

    return dispatch_call


@contextmanager
def reserve_python_generator() -> Iterator[None]:
    """Redirect other threads' calls of `random` to another generator. Dask's event loop makes such calls."""
    functions = {name: getattr(random, name) for name in random.__all__ if name.islower()}
    vars(random).update({name: _restrict_to_thread(name, threading.get_ident()) for name in functions})
    try:
        yield
    finally:
        vars(random).update(functions)


@contextmanager
def use_seeded_global_generators(seed: int, replicate: int, purpose: Purpose) -> Iterator[None]:
    """Seed the global generators within the block, and restore their state after it.

    Args:
        seed: The study's seed.
        replicate: The zero-based index of the replicate.
        purpose: The role of the function that will draw from them.
    """
    state = get_global_state()
    seed_global_generators(seed, replicate, purpose)
    try:
        yield
    finally:
        set_global_state(state)
