"""A backend for `django.tasks`. Each task's function gets a job class of the same name."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass, field, make_dataclass, replace
from datetime import UTC, datetime
from inspect import iscoroutinefunction
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar

import django
from asgiref.sync import sync_to_async
from django.conf import settings as django_settings
from django.utils import timezone

from sqsjobs import settings
from sqsjobs._util import tracebacks
from sqsjobs.contrib.django import django_internals
from sqsjobs.core.definition.options import Options
from sqsjobs.core.execute.delivery import current_delivery
from sqsjobs.core.job import Job
from sqsjobs.errors import ConfigurationError

if TYPE_CHECKING or django.VERSION >= (6,):
    from django.tasks import base, signals, task_backends
    from django.tasks.backends.base import BaseTaskBackend

    _LIBRARY = "Django"
else:
    from django_tasks import base, signals, task_backends
    from django_tasks.backends.base import BaseTaskBackend

    _LIBRARY = "django-tasks"

# Django has its own ways to give a task's queue, delay and name, and a task has no `Ref` fields.
_NOT_FOR_TASKS = ("queue", "delay", "job_name", "delete_when_missing_models")
_OPTIONS = tuple(option for option in Options._fields if option not in _NOT_FOR_TASKS)

_TaskWithOptions: Any = make_dataclass(
    "_TaskWithOptions",
    [(option, Any, field(default=None)) for option in _OPTIONS],
    bases=(base.Task,),
    frozen=True,
    kw_only=True,
)

_job_classes: dict[Callable[..., Any], type[TaskJob]] = {}


@dataclass(frozen=True, kw_only=True)
class Task(_TaskWithOptions):  # type: ignore[misc]
    """What `@task` makes for this backend: Django's task, with a field for each job option.

    Raises:
        DefinitionError: An option's value is not valid.

    Example:
        @task(tries=3, backoff=10)
        def remind(reader_id): ...
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        _job_class(self)  # This checks the options, and makes the task known to a worker.


class Backend(BaseTaskBackend):
    """Runs Django's tasks as jobs. Django creates it from the `TASKS` setting.

    Args:
        alias: The backend's name in `TASKS`.
        params: Its entry there. `OPTIONS` holds job options for every task, in any letter case.

    Raises:
        ConfigurationError: `OPTIONS` has a name that is not an option.

    Example:
        TASKS = {"default": {"BACKEND": "sqsjobs.contrib.django.tasks.Backend"}}
    """

    task_class = Task
    supports_defer = True
    supports_async_task = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        django_internals.check_task_result(_LIBRARY, base.TaskResult)
        self.default_options = {name.lower(): value for name, value in self.options.items()}
        for name in self.default_options:
            if name not in _OPTIONS:
                raise ConfigurationError(
                    f"TASKS[{alias!r}] has no option {name!r}. "
                    f"The options are {', '.join(_OPTIONS)}."
                )

    def enqueue(self, task: Any, args: Any, kwargs: Any) -> Any:
        """Dispatch the task's job, and return a `TaskResult` that has the job's id.

        Django calls this for `task.enqueue(...)`. It raises what `Job.dispatch` raises.
        """
        self.validate_task(task)
        # The result is made first, because it checks the arguments and converts them to JSON.
        result = _new_result(task, "", args, kwargs, timezone.now())
        job = _job_class(task)(args=result.args, kwargs=result.kwargs)
        run_after = task.run_after
        if run_after and timezone.is_naive(run_after):  # Django allows this when USE_TZ is off.
            run_after = timezone.make_aware(run_after)
        receipt = job.dispatch(queue=_queue_of(task) or settings.current().queue, delay=run_after)
        result = replace(result, id=receipt.id)
        signals.task_enqueued.send(Backend, task_result=result)
        return result


class TaskJob(Job):
    """The base of every task's job class. Its fields are the arguments of the task's function."""

    args: list[Any] = []  # noqa: RUF012
    kwargs: dict[str, Any] = {}  # noqa: RUF012

    task: ClassVar[Any]

    def failed(self, error: BaseException) -> None:
        """Send Django's `task_finished` signal for the final failure."""
        task_error = base.TaskError(
            exception_class_path=f"{type(error).__module__}.{type(error).__qualname__}",
            traceback=tracebacks.format_traceback(error),
        )
        result = replace(_running_result(self), errors=[task_error])
        try:
            # Django's own receiver logs whichever exception is being handled.
            raise error
        except BaseException:
            _announce_finish(result, base.TaskResultStatus.FAILED)


def register_tasks(module: ModuleType) -> None:
    """Make a job class for each task in the module, whichever backend it was declared for.

    A worker must know those of other backends too, since `using(backend=...)` may send them here.
    """
    for value in list(vars(module).values()):
        # `isinstance` would evaluate lazy objects, such as Django's settings.
        if issubclass(type(value), base.Task):
            _job_class(value)


def _job_class(task: Any) -> type[TaskJob]:
    function = task.func
    if function not in _job_classes:
        namespace = {
            **_options_of(task),
            "__module__": function.__module__,
            "__qualname__": function.__qualname__,
            "task": task,
            "queue": _queue_of(task),
            "handle": _handle_async if iscoroutinefunction(function) else _handle,
        }
        _job_classes[function] = type(function.__name__, (TaskJob,), namespace)
    return _job_classes[function]


def _options_of(task: Any) -> dict[str, Any]:
    """Return the task's own options, over those of its backend or else of our first one."""
    backends = [task.get_backend(), *task_backends.all()]
    ours = [backend for backend in backends if isinstance(backend, Backend)]
    options = dict(ours[0].default_options) if ours else {}
    for name in _OPTIONS:
        value = getattr(task, name, None)
        if value is not None:
            options[name] = value
    return options


def _queue_of(task: Any) -> str | None:
    return None if task.queue_name == base.DEFAULT_TASK_QUEUE_NAME else str(task.queue_name)


def _handle(job: TaskJob) -> None:
    result = _announce_start(job)
    value = _call_function(job, result)
    _announce_finish(result, base.TaskResultStatus.SUCCESSFUL, value)


async def _handle_async(job: TaskJob) -> None:
    # The signals are sent from a thread, because their receivers may use the ORM.
    result = await sync_to_async(_announce_start)(job)
    value = await _call_function(job, result)
    await sync_to_async(_announce_finish)(result, base.TaskResultStatus.SUCCESSFUL, value)


def _call_function(job: TaskJob, result: Any) -> Any:
    if job.task.takes_context:
        return job.task.func(base.TaskContext(task_result=result), *job.args, **job.kwargs)
    return job.task.func(*job.args, **job.kwargs)


def _announce_start(job: TaskJob) -> Any:
    result = _running_result(job)
    signals.task_started.send(Backend, task_result=result)
    return result


def _announce_finish(result: Any, status: base.TaskResultStatus, value: object = None) -> None:
    result = replace(result, status=status, finished_at=timezone.now())
    django_internals.set_return_value(result, value)
    # The work is done, so a receiver's error must not cause a retry.
    signals.task_finished.send_robust(Backend, task_result=result)


def _new_result(task: Any, id: str, args: Any, kwargs: Any, enqueued_at: datetime | None) -> Any:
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


def _running_result(job: TaskJob) -> Any:
    delivery = current_delivery.get()
    envelope = delivery.envelope
    now = timezone.now()
    enqueued_at = _to_datetime(envelope.queued_at)
    return replace(
        _new_result(job.task, envelope.id, job.args, job.kwargs, enqueued_at),
        status=base.TaskResultStatus.RUNNING,
        started_at=_to_datetime(envelope.first_run_at) or now,
        last_attempted_at=now,
        # Django takes the number of attempts from the length of this list.
        worker_ids=[f"{socket.gethostname()}:{os.getpid()}"] * delivery.attempts,
    )


def _to_datetime(timestamp: float) -> datetime | None:
    if not timestamp:
        return None
    return datetime.fromtimestamp(timestamp, UTC if django_settings.USE_TZ else None)
