"""The class that users subclass."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    NoReturn,
    ParamSpec,
    TypeVar,
    Unpack,
    overload,
)

from pydantic import BaseModel, ConfigDict, ValidationError

from sqsjobs._util import durations
from sqsjobs._util.durations import Duration
from sqsjobs.core import extensions
from sqsjobs.core.definition.checks import JobClass
from sqsjobs.core.dispatch import send
from sqsjobs.core.dispatch.send import Receipt, Routing
from sqsjobs.core.execute import context, control_flow
from sqsjobs.errors import ManuallyFailed

P = ParamSpec("P")
Method = TypeVar("Method")

if TYPE_CHECKING:
    _Model = BaseModel
else:  # hidden, so that type checkers go on treating a job as a pydantic model

    class _Model(BaseModel, metaclass=JobClass, defer_build=True):
        pass


class _EitherWay:
    """A method that takes options on an instance, and the fields on the class."""

    def __init__(self, method: Callable[..., object]) -> None:
        self.method = method

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, job: Job | None, cls: type[Job]) -> Callable[..., object]:
        def call(*unnamed: object, **named: Any) -> object:
            if unnamed:
                raise TypeError(
                    f"{self.name}() takes names only, as in {_example(cls, self.name)}."
                )
            return (
                self.method(self._build(cls, named)) if job is None else self.method(job, **named)
            )

        return call

    def _build(self, cls: type[Job], fields: dict[str, Any]) -> Job:
        try:
            return cls(**fields)
        except ValidationError:
            for option in (fields.keys() & Routing.__optional_keys__) - cls.model_fields.keys():
                raise TypeError(
                    f"{cls.__name__}.{self.name}() takes fields only, and {option} is an option. "
                    f"Write {_example(cls, self.name, option)}."
                ) from None
            raise


class _NoDelay(int):
    """The default `delay`, which has an answer for Celery's `task.delay(...)`."""

    def __call__(self, *unnamed: object, **named: object) -> NoReturn:
        raise TypeError("delay is an option, not a method. Queue the job with dispatch().")


def _example(cls: type[Job], method: str, option: str = "delay") -> str:
    fields = ", ".join(f"{field}=..." for field in cls.model_fields)
    return f"{cls.__name__}({fields}).{method}({option}=...)"


def _dispatch(job: Job, **routing: Unpack[Routing]) -> Receipt:
    """Queue the job."""
    return send.dispatch(send.prepare(job, **routing))


async def _adispatch(job: Job, **routing: Unpack[Routing]) -> Receipt:
    """Queue the job without blocking the event loop."""
    return await extensions.off_loop(partial(_dispatch, job, **routing))


def _dispatch_sync(job: Job, **routing: Unpack[Routing]) -> Receipt:
    """Run the job now, once, in this process. Its error propagates."""
    routing.update({"connection": "sync", "after_commit": False, "delay": 0})
    return _dispatch(job, **routing)


def _placeholder(method: Method) -> Method:
    vars(method)["is_placeholder"] = True
    return method


class Job(_Model):
    """A job: its fields are the payload, its class attributes the options, `handle` the work."""

    model_config = ConfigDict(extra="forbid", defer_build=True, hide_input_in_errors=True)

    queue: ClassVar[str | None] = None
    connection: ClassVar[str | None] = None
    delay: ClassVar[Duration | None] = _NoDelay()
    tries: ClassVar[int] = 1
    backoff: ClassVar[Duration | Sequence[Duration] | None] = None
    retry_for: ClassVar[Duration | None] = None
    timeout: ClassVar[Duration] = 60
    fail_on: ClassVar[type[BaseException] | Sequence[type[BaseException]]] = ()
    max_releases: ClassVar[int] = 1000
    after_commit: ClassVar[bool] = True
    job_name: ClassVar[str | None] = None
    former_names: ClassVar[Sequence[str]] = ()
    unique_for: ClassVar[Duration | None] = None
    debounce: ClassVar[Duration | None] = None
    encrypted: ClassVar[bool] = False
    delete_when_missing_models: ClassVar[bool] = False

    if TYPE_CHECKING:  # on an instance they take options, and on the class the fields

        @overload
        @classmethod
        def dispatch(cls, **routing: Unpack[Routing]) -> Receipt: ...
        @overload
        @classmethod
        def dispatch(cls: Callable[P, object], *_: P.args, **fields: P.kwargs) -> Receipt: ...
        @classmethod
        def dispatch(cls: Any, *_: Any, **named: Any) -> Any: ...

        @overload
        @classmethod
        async def adispatch(cls, **routing: Unpack[Routing]) -> Receipt: ...
        @overload
        @classmethod
        async def adispatch(
            cls: Callable[P, object], *_: P.args, **fields: P.kwargs
        ) -> Receipt: ...
        @classmethod
        async def adispatch(cls: Any, *_: Any, **named: Any) -> Any: ...

        @overload
        @classmethod
        def dispatch_sync(cls, **routing: Unpack[Routing]) -> Receipt: ...
        @overload
        @classmethod
        def dispatch_sync(cls: Callable[P, object], *_: P.args, **fields: P.kwargs) -> Receipt: ...
        @classmethod
        def dispatch_sync(cls: Any, *_: Any, **named: Any) -> Any: ...

    else:
        dispatch: ClassVar = _EitherWay(_dispatch)
        adispatch: ClassVar = _EitherWay(_adispatch)
        dispatch_sync: ClassVar = _EitherWay(_dispatch_sync)

    # To override.

    @_placeholder
    def handle(self) -> Awaitable[object] | object:
        """The work: `def` or `async def`."""
        raise NotImplementedError

    @_placeholder
    def failed(self, error: BaseException, /) -> Awaitable[object] | object:
        """Called on a fresh instance once the job has failed for good."""
        return None

    def middleware(self) -> Iterable[AbstractContextManager[object]]:
        """Context managers to run the job in, outermost first."""
        return ()

    def unique_key(self) -> str | int | None:
        """What `unique_for` and `debounce` compare. None: the whole payload."""
        return None

    def group_key(self) -> str | int | None:
        """The FIFO group, or the tenant on a standard queue."""
        return None

    # To use in `handle`.

    @property
    def attempts(self) -> int:
        """1, plus the tries spent."""
        current = context.running.get(None)
        return current.attempts if current else 1

    def release(self, delay: Duration = 0) -> NoReturn:
        """Stop, and run again after the delay. It spends no try."""
        raise control_flow.Release(durations.seconds(delay, "delay"))

    def retry(
        self, delay: Duration | None = None, error: BaseException | str | None = None
    ) -> NoReturn:
        """Stop, spend a try, and run again after the delay (else the backoff)."""
        wait = None if delay is None else durations.seconds(delay, "delay")
        raise control_flow.TryAgain(wait, _as_error(error, "It asked to be retried."))

    def fail(self, reason: BaseException | str | None = None) -> NoReturn:
        """Stop, and fail for good."""
        raise control_flow.Fail(_as_error(reason, "It called fail()."))

    def delete(self) -> NoReturn:
        """Stop, and count as done."""
        raise control_flow.Delete


def _as_error(reason: BaseException | str | None, otherwise: str) -> BaseException:
    return reason if isinstance(reason, BaseException) else ManuallyFailed(reason or otherwise)
