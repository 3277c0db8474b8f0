"""A cache for things that must not be built twice by racing threads, nor survive a fork."""

import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar, TypeVarTuple

Arguments = TypeVarTuple("Arguments")
T = TypeVar("T")


class Once(Generic[*Arguments, T]):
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
        self._cache: tuple[dict[Hashable, T], threading.RLock] = {}, threading.RLock()


from_settings: list[Once[*tuple[Any, ...], Any]] = []  # `configure` has each of these forget


def once_per_process(build: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    return Once(build)


def once_per_configuration(build: Callable[[*Arguments], T]) -> Callable[[*Arguments], T]:
    from_settings.append(once := Once(build))
    return once
