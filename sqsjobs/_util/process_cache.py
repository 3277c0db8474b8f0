"""Caches for things such as clients and connection pools, of which a process needs only one.

Unlike with `functools.cache`, two threads never build the same value twice, and a forked process
starts with an empty cache, so it does not share its parent's sockets.
"""

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")


class ProcessCache(Generic[*Arguments, T]):
    """Wraps a function, and calls it once in each process for each set of arguments."""

    def __init__(self, build: Callable[[*Arguments], T]) -> None:
        self._build = build
        self.forget()
        os.register_at_fork(after_in_child=self.forget)

    def __call__(self, *arguments: *Arguments) -> T:
        built, lock = self._cache
        if arguments not in built:
            with lock:
                if arguments not in built:
                    built[arguments] = self._build(*arguments)
        return built[arguments]

    def forget(self) -> None:
        """Empty the cache."""
        # The lock is replaced too, because another thread may have held it during a fork. One
        # assignment replaces both, so that no thread sees the new values with the old lock.
        self._cache: tuple[dict[Hashable, T], threading.RLock] = {}, threading.RLock()


_depending_on_settings: list[ProcessCache[*tuple[Any, ...], Any]] = []


def once_per_process(build: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    """Decorate a function so that its results are kept for the life of the process."""
    return ProcessCache(build)


def once_per_configuration(build: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    """Decorate a function so that its results are kept until the settings change."""
    cache = ProcessCache(build)
    _depending_on_settings.append(cache)
    return cache


def forget_configuration() -> None:
    """Empty the cache of every function that is decorated with `once_per_configuration`."""
    for cache in _depending_on_settings:
        cache.forget()
