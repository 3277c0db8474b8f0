"""Step 2: run the user's code."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from inspect import isawaitable

from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.core import extensions
from sqsjobs.core.execute.announce import announce_start
from sqsjobs.core.execute.control_flow import ControlFlow, Wait
from sqsjobs.core.execute.delivery import Delivery, current_delivery
from sqsjobs.errors import StoreError


def run(delivery: Delivery) -> BaseException | None:
    """Run the job inside its extensions and middleware. Return what was raised, or None."""
    current_delivery.set(delivery)
    began = time.perf_counter()
    try:
        with delivery.runtime.running(), ExitStack() as layers:
            delivery.open_payload()
            delivery.started_at = clock.now()
            for extension in extensions.for_job(delivery.options, delivery.envelope.uses).values():
                layers.enter_context(extension.around_run(delivery))
            job = delivery.build_job()
            for middleware in job.middleware():
                layers.enter_context(middleware)
            announce_start(delivery)
            _call(delivery, job.handle)
    except delivery.runtime.not_job_errors:
        raise
    except BaseExceptionGroup as group:
        # A job may call `release()` and the like inside a TaskGroup, which wraps what they raise.
        return control_flow_in(group) or group
    except BaseException as error:
        return error
    finally:
        delivery.seconds = time.perf_counter() - began
    return None


def run_failed_hook(delivery: Delivery, error: BaseException) -> bool:
    """Call `failed()` on a fresh instance. Return False if an outage means that it must wait."""
    current_delivery.set(delivery)
    try:
        with delivery.runtime.running_failed_hook(delivery.options.timeout), ExitStack() as layers:
            delivery.open_payload()
            for extension in extensions.for_job(delivery.options, delivery.envelope.uses).values():
                layers.enter_context(extension.around_failed(delivery))
            job = delivery.build_job()
            _call(delivery, lambda: job.failed(error))
    except delivery.runtime.not_job_errors:
        raise
    except (Wait, StoreError):
        return False
    except ControlFlow:  # The job cannot be built, or `failed()` called `release()` or the like.
        pass
    except BaseException:
        log.exception("%s.failed() raised", delivery.envelope.job)
    return True


def control_flow_in(group: BaseExceptionGroup[BaseException]) -> ControlFlow | None:
    """Return the first `ControlFlow` in an exception group, at any depth."""
    for error in group.exceptions:
        found = control_flow_in(error) if isinstance(error, BaseExceptionGroup) else error
        if isinstance(found, ControlFlow):
            return found
    return None


def _call(delivery: Delivery, method: Callable[[], object]) -> None:
    result = method()
    if result is not None and isawaitable(result):
        delivery.runtime.wait_for(result)
