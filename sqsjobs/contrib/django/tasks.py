"""A backend for `django.tasks`. Each task becomes a job of the same name."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from inspect import iscoroutinefunction
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

import django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.utils import timezone

from sqsjobs import settings as ours
from sqsjobs._util import tracebacks
from sqsjobs._util.durations import Duration
from sqsjobs.core.execute.delivery import current_delivery
from sqsjobs.core.job import Job
from sqsjobs.errors import ConfigurationError

if TYPE_CHECKING or django.VERSION >= (6,):
    from django.tasks import base, signals, task_backends
    from django.tasks.backends.base import BaseTaskBackend
else:
    from django_tasks import base, signals, task_backends
    from django_tasks.backends.base import BaseTaskBackend


@dataclass(frozen=True, kw_only=True)
class Task(base.Task):  # type: ignore[type-arg]
    """A task that takes a job's options, as in `@task(tries=3)`."""

    tries: int | None = None
    backoff: Duration | Sequence[Duration] | None = None
    retry_for: Duration | None = None
    timeout: Duration | None = None
    fail_on: type[BaseException] | Sequence[type[BaseException]] | None = None
    after_commit: bool | None = None
    former_names: Sequence[str] | None = None
    unique_for: Duration | None = None
    debounce: Duration | None = None
    encrypted: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _job_class(self)


_OPTIONS = tuple(Task.__annotations__)
_classes: dict[Callable[..., Any], type[TaskJob]] = {}


class Backend(BaseTaskBackend):
    task_class = Task
    supports_defer = True
    supports_async_task = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        self.defaults = {name.lower(): value for name, value in self.options.items()}
        for name in self.defaults.keys() - set(_OPTIONS):
            raise ConfigurationError(
                f"TASKS[{alias!r}] has no option {name!r}. The options are {', '.join(_OPTIONS)}."
            )

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        self.validate_task(task)
        result = _result(task, "", args, kwargs, timezone.now())
        job = _job_class(task)(args=result.args, kwargs=result.kwargs)
        when = task.run_after
        if when and timezone.is_naive(when):  # USE_TZ is off
            when = timezone.make_aware(when)
        result = replace(
            result, id=job.dispatch(queue=_queue(task) or ours.current().queue, delay=when).id
        )
        signals.task_enqueued.send(Backend, task_result=result)
        return result


class TaskJob(Job):
    args: list[Any] = []  # noqa: RUF012
    kwargs: dict[str, Any] = {}  # noqa: RUF012

    task: ClassVar[Any]

    def failed(self, error: BaseException) -> None:
        kind = f"{type(error).__module__}.{type(error).__qualname__}"
        trace = tracebacks.format_traceback(error)
        errors = [base.TaskError(exception_class_path=kind, traceback=trace)]
        try:
            raise error  # Django's receiver logs the exception that is being handled
        except BaseException:
            _finish(replace(self._result(), errors=errors), base.TaskResultStatus.FAILED)

    def _result(self) -> Any:
        current, now = current_delivery.get(), timezone.now()
        envelope = current.envelope
        result = _result(
            self.task, envelope.id, self.args, self.kwargs, _moment(envelope.queued_at)
        )
        return replace(
            result,
            status=base.TaskResultStatus.RUNNING,
            started_at=_moment(envelope.first_run_at) or now,
            last_attempted_at=now,
            worker_ids=[f"{socket.gethostname()}:{os.getpid()}"] * current.attempts,
        )

    def _start(self) -> tuple[Any, list[Any]]:
        """The result so far, and the arguments for the task."""
        result = self._result()
        signals.task_started.send(Backend, task_result=result)
        first: list[Any] = [base.TaskContext(task_result=result)] if self.task.takes_context else []
        return result, [*first, *self.args]


def _handle(job: TaskJob) -> None:
    result, arguments = job._start()
    _finish(result, base.TaskResultStatus.SUCCESSFUL, job.task.func(*arguments, **job.kwargs))


async def _handle_async(job: TaskJob) -> None:
    result, arguments = await sync_to_async(job._start)()  # receivers may use the ORM
    value = await job.task.func(*arguments, **job.kwargs)
    await sync_to_async(_finish)(result, base.TaskResultStatus.SUCCESSFUL, value)


def adopt_tasks(module: ModuleType) -> None:
    """Those declared for another backend, which `using(backend=...)` may send to this one."""
    for value in list(vars(module).values()):
        if issubclass(type(value), base.Task):  # isinstance would wake lazy objects
            _job_class(value)


def _job_class(task: Any) -> type[TaskJob]:
    if (func := task.func) not in _classes:
        backends = task.get_backend(), *task_backends.all()
        defaults = next((each.defaults for each in backends if isinstance(each, Backend)), {})
        own = {name: value for name in _OPTIONS if (value := getattr(task, name, None)) is not None}
        namespace = (defaults | own) | {
            "__module__": func.__module__,
            "__qualname__": func.__qualname__,
            "task": task,
            "queue": _queue(task),
            "handle": _handle_async if iscoroutinefunction(func) else _handle,
        }
        _classes[func] = type(func.__name__, (TaskJob,), namespace)
    return _classes[func]


def _queue(task: Any) -> str | None:
    return None if task.queue_name == base.DEFAULT_TASK_QUEUE_NAME else str(task.queue_name)


def _result(task: Any, id: str, args: Any, kwargs: Any, enqueued_at: datetime | None) -> Any:
    return base.TaskResult(
        task=task,
        id=id,
        status=base.TaskResultStatus.READY,
        enqueued_at=enqueued_at,
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def _finish(result: Any, status: base.TaskResultStatus, value: object = None) -> None:
    result = replace(result, status=status, finished_at=timezone.now())
    object.__setattr__(result, "_return_value", value)
    # The work is done, so a receiver's error must not have it done again.
    signals.task_finished.send_robust(Backend, task_result=result)


def _moment(seconds: float) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC if settings.USE_TZ else None) if seconds else None
