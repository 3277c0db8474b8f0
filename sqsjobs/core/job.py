"""The class that users subclass.

Its options and the methods to override are in `definition/base.py`. This module adds the methods
that dispatch a job and that end its run.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, NoReturn, ParamSpec, Unpack, overload

from pydantic import ValidationError

from sqsjobs._util import durations
from sqsjobs._util.durations import Duration
from sqsjobs.core.definition.base import JobBase
from sqsjobs.core.definition.checks import JobClass
from sqsjobs.core.dispatch import send, transactions
from sqsjobs.core.dispatch.prepare import prepare
from sqsjobs.core.dispatch.prepared import Receipt, Routing
from sqsjobs.core.execute import control_flow
from sqsjobs.core.execute.delivery import current_delivery
from sqsjobs.errors import ManuallyFailed

Fields = ParamSpec("Fields")


class _OnClassOrInstance(classmethod):  # type: ignore[type-arg]
    """A method that takes routing on an instance, and on the class builds a job from fields.

    Either way its first parameter receives a job, although type checkers want it named `cls`.
    """

    def __get__(self, job: Any, cls: Any = None) -> Callable[..., Any]:
        method: Any = self.__func__

        @wraps(method)
        def call(*positional: object, **keywords: Any) -> Any:
            if positional:
                example = _example_call(cls, method.__name__, "delay")
                raise TypeError(f"{method.__name__}() takes names only, as in {example}.")
            if job is None:
                return method(_build(cls, method.__name__, keywords))
            return method(job, **keywords)

        return call


if TYPE_CHECKING:
    # A type checker must see an ordinary pydantic model, with ordinary class methods.
    from builtins import classmethod as on_class_or_instance

    _CheckedJob = JobBase
else:
    on_class_or_instance = _OnClassOrInstance

    class _CheckedJob(JobBase, metaclass=JobClass):
        pass


class Job(_CheckedJob):
    """A piece of work to be queued. Subclass it, and write `handle()`.

    A job is a pydantic model. Attributes with a type are its fields, which travel in the message.
    Attributes without one are options, such as `tries`, `timeout` and `queue`.

    Raises:
        DefinitionError: When the subclass is defined, if an option is misspelt or invalid, or a
            method has the wrong arguments.

    Example:
        class SendInvoice(Job):
            order_id: int

            tries = 3

            def handle(self) -> None:
                mail_invoice(self.order_id)

        SendInvoice(order_id=42).dispatch(delay=60)
    """

    @overload
    @on_class_or_instance
    def dispatch(cls, **routing: Unpack[Routing]) -> Receipt: ...
    @overload
    @on_class_or_instance
    def dispatch(
        cls: Callable[Fields, object], *_: Fields.args, **fields: Fields.kwargs
    ) -> Receipt: ...
    @on_class_or_instance
    def dispatch(cls: Any, *_: Any, **routing: Any) -> Receipt:
        """Queue the job. On the class, this takes the job's fields in place of the arguments below.

        Args:
            **routing: Where and when to queue the job, as any of the following.
            delay: Seconds, a timedelta, or a datetime with a time zone. Not on FIFO queues.
            queue: A queue's name, URL or ARN.
            group: The group on a FIFO queue, or the tenant on a standard one.
            connection: "sqs", "sync", "memory", "null", or a database or Redis URL.
            after_commit: False sends the job at once, even inside a database transaction.
            session: The watched SQLAlchemy session whose commit the job waits for.
            deduplication_id: On a FIFO queue, SQS drops a second send with this id for 5 minutes.

        Returns:
            The job's id, and whether it was queued, deferred until a commit, or a duplicate.

        Raises:
            PayloadError: A field would not come back the same, or the payload is too large.
            ConfigurationError: An argument or a setting is not valid.
            ServiceError: The queue is missing, refused the job or could not be reached.

        Example:
            SendInvoice(order_id=42).dispatch(delay=60, queue="mail")
            SendInvoice.dispatch(order_id=42)
        """
        return _dispatch(cls, routing)

    @overload
    @on_class_or_instance
    async def adispatch(cls, **routing: Unpack[Routing]) -> Receipt: ...
    @overload
    @on_class_or_instance
    async def adispatch(
        cls: Callable[Fields, object], *_: Fields.args, **fields: Fields.kwargs
    ) -> Receipt: ...
    @on_class_or_instance
    async def adispatch(cls: Any, *_: Any, **routing: Any) -> Receipt:
        """Queue the job without blocking the event loop.

        It has the result and the errors of `dispatch`.

        Args:
            **routing: The arguments of `dispatch`.

        Example:
            await SendInvoice(order_id=42).adispatch(delay=60)
        """
        return await transactions.dispatch_in_thread(lambda: _dispatch(cls, routing))

    @overload
    @on_class_or_instance
    def dispatch_sync(cls, **routing: Unpack[Routing]) -> Receipt: ...
    @overload
    @on_class_or_instance
    def dispatch_sync(
        cls: Callable[Fields, object], *_: Fields.args, **fields: Fields.kwargs
    ) -> Receipt: ...
    @on_class_or_instance
    def dispatch_sync(cls: Any, *_: Any, **routing: Any) -> Receipt:
        """Run the job now, once, in this process, with its middleware but with no timeout.

        Args:
            **routing: As for `dispatch`, but `delay`, `connection` and `after_commit` are ignored.

        Raises:
            BaseException: Whatever the job raised, after its `failed()` has been called.

        Example:
            SendInvoice(order_id=42).dispatch_sync()
        """
        return _dispatch(cls, routing | {"connection": "sync", "after_commit": False, "delay": 0})

    @property
    def attempts(self) -> int:
        """The number of this try, starting at 1. Releases and deploys do not raise it."""
        delivery = current_delivery.get(None)
        return delivery.attempts if delivery else 1

    def release(self, delay: Duration = 0) -> NoReturn:
        """End this run, and run again later with no try spent. It counts towards `max_releases`.

        Like `retry`, `fail` and `delete`, it raises an exception that `except Exception` lets by.

        Args:
            delay: Seconds or a timedelta until the next run.

        Example:
            if not export_is_ready():
                self.release(30)
        """
        raise control_flow.Release(durations.seconds(delay, "delay"))

    def retry(
        self, delay: Duration | None = None, error: BaseException | str | None = None
    ) -> NoReturn:
        """End this run, spend a try, and run again later. With no try left, the job fails.

        Args:
            delay: Seconds or a timedelta until the next run. The default is the job's backoff.
            error: The reason, for the log and the failed jobs.

        Example:
            if reply.status == 429:
                self.retry(60, "The API is throttling us.")
        """
        seconds = None if delay is None else durations.seconds(delay, "delay")
        raise control_flow.TryAgain(seconds, _as_error(error, "It asked to be retried."))

    def fail(self, reason: BaseException | str | None = None) -> NoReturn:
        """End this run, and fail for good whatever tries are left.

        Args:
            reason: The error for `failed()` and the failed jobs. Text becomes a `ManuallyFailed`.

        Example:
            if card.is_expired:
                self.fail("The card has expired.")
        """
        raise control_flow.Fail(_as_error(reason, "It called fail()."))

    def delete(self) -> NoReturn:
        """End this run, and count the job as done.

        Example:
            if order.is_cancelled:
                self.delete()
        """
        raise control_flow.Delete


def _dispatch(job: Job, routing: Any) -> Receipt:
    return send.dispatch(prepare(job, routing))


def _build(cls: type[Job], method: str, fields: dict[str, Any]) -> Job:
    try:
        return cls(**fields)
    except ValidationError:
        for option in (fields.keys() & Routing.__optional_keys__) - cls.model_fields.keys():
            raise TypeError(
                f"{cls.__name__}.{method}() takes fields only, and {option} is an option. "
                f"Write {_example_call(cls, method, option)}."
            ) from None
        raise


def _example_call(cls: type[Job], method: str, option: str) -> str:
    fields = ", ".join(f"{field}=..." for field in cls.model_fields)
    return f"{cls.__name__}({fields}).{method}({option}=...)"


def _as_error(reason: BaseException | str | None, default_text: str) -> BaseException:
    return reason if isinstance(reason, BaseException) else ManuallyFailed(reason or default_text)
