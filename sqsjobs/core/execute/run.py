"""Step 2: run the user's code, and say what happened: None, or what was raised."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from inspect import isawaitable

from sqsjobs import events
from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.connections.base import short_name
from sqsjobs.core.execute import context
from sqsjobs.core.execute.announce import log_job
from sqsjobs.core.execute.control_flow import Abandoned, ControlFlow
from sqsjobs.core.execute.decode import Delivery


def run(delivery: Delivery) -> BaseException | None:
    envelope, queue = delivery.envelope, short_name(delivery.message.queue)
    started = events.JobStarted(envelope.id, envelope.job, queue, envelope.failures + 1)
    context.running.set(context.CurrentJob(delivery))
    log_job(started)
    delivery.started_at, began = clock.now(), time.perf_counter()
    try:
        with delivery.watch.running(delivery), ExitStack() as layers:
            events.emit(started)
            for feature in delivery.features:
                layers.enter_context(feature.around_run(delivery))
            job = delivery.build()
            for middleware in job.middleware():
                layers.enter_context(middleware)
            _call(delivery, job.handle)
    except (Abandoned, KeyboardInterrupt):
        raise
    except BaseExceptionGroup as group:  # a signal raised in a TaskGroup is still a signal
        return _signal_in(group) or group
    except BaseException as error:
        return error
    finally:
        delivery.seconds = time.perf_counter() - began
    return None


def run_failed_hook(delivery: Delivery, error: BaseException) -> None:
    """Call `failed()` on a fresh instance, if the job has one and can be built."""
    if not delivery.cls or delivery.data is None or hasattr(delivery.cls.failed, "is_placeholder"):
        return
    if not delivery.started_at or not context.running.get(None):
        context.running.set(context.CurrentJob(delivery))
    try:
        with delivery.watch.mourning(delivery), ExitStack() as layers:
            for feature in delivery.features:
                layers.enter_context(feature.around_failed(delivery))
            job = delivery.build()
            _call(delivery, lambda: job.failed(error))
    except (Abandoned, KeyboardInterrupt):
        raise
    except ControlFlow:
        pass
    except BaseException:
        log.exception("%s.failed() raised", delivery.envelope.job)


def _call(delivery: Delivery, method: Callable[[], object]) -> None:
    if (result := method()) is not None and isawaitable(result):
        delivery.watch.wait_for(result)


def _signal_in(group: BaseExceptionGroup[BaseException]) -> ControlFlow | None:
    for error in group.exceptions:
        found = _signal_in(error) if isinstance(error, BaseExceptionGroup) else error
        if isinstance(found, ControlFlow):
            return found
    return None
