"""The context within which the functions of one R file share a single load of it, and so one R process."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_cache: ContextVar[dict[Hashable, Any] | None] = ContextVar("r_source_cache", default=None)


@contextmanager
def share_r_sources() -> Iterator[None]:
    """Load each R file once within the block. A later block loads it again, and so sees any edit."""
    token = _cache.set({})
    try:
        yield
    finally:
        _cache.reset(token)


def get_or_load[Source](location: Hashable, load: Callable[[], Source]) -> Source:
    """Return `load()`, which is cached by `location` within `share_r_sources`."""
    cache = _cache.get()
    if cache is None:
        return load()
    if location not in cache:
        cache[location] = load()
    source: Source = cache[location]
    return source
