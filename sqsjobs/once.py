"""A cache for things that must not be built twice by racing threads, nor survive a fork."""

import os
import threading
from collections.abc import Callable, Hashable
from functools import wraps
from typing import TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")


def once_per_process(build: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    built: dict[Hashable, T] = {}
    lock = threading.RLock()

    def forget() -> None:
        nonlocal lock
        built.clear()
        lock = threading.RLock()

    os.register_at_fork(after_in_child=forget)

    @wraps(build)
    def get(*arguments: *Arguments) -> T:
        if arguments not in built:
            with lock:
                if arguments not in built:
                    built[arguments] = build(*arguments)
        return built[arguments]

    return get
