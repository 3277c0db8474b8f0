"""OpenTelemetry spans: `send QUEUE` for a dispatch, and `process QUEUE` for each run.

The context rides in the envelope's `trace` key, which a worker without OpenTelemetry passes on.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from opentelemetry import context, propagate, trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from sqsjobs import telemetry
from sqsjobs.connections.base import Connection, short_name
from sqsjobs.core.execute.control_flow import ControlFlow, Fail, TryAgain, Unrecognized
from sqsjobs.core.extensions import Extension
from sqsjobs.core.message.envelope import Envelope

if TYPE_CHECKING:
    from sqsjobs.core.dispatch.prepared import PreparedJob
    from sqsjobs.core.execute.delivery import Delivery
    from sqsjobs.core.execute.outcomes import Outcome

_SQS = {"messaging.system": "aws_sqs", "messaging.system.name": "aws.sqs"}  # the old name and new
_OTHER = dict.fromkeys(_SQS, "sqsjobs")
_HAS_RUN = context.create_key("sqsjobs.has_run")


class Tracing(Extension):
    def __init__(self) -> None:
        self._tracer = trace.get_tracer("sqsjobs")
        self._sending: dict[int, Span] = {}

    def on_prepare(self, prepared: PreparedJob) -> None:
        # After a commit, or from the outbox, the caller's span is no longer the current one.
        prepared.envelope = _carrying(prepared.envelope, context.get_current())

    def before_send(self, prepared: PreparedJob, earlier: PreparedJob | None) -> bool:
        parent = _carried(prepared.envelope, context.get_current())
        about = _about("send", prepared.envelope, prepared.queue, prepared.connection)
        name = f"send {short_name(prepared.queue)}"
        span = self._tracer.start_span(name, parent, SpanKind.PRODUCER, about)
        prepared.envelope = _carrying(prepared.envelope, trace.set_span_in_context(span, parent))
        self._sending[id(prepared)] = span
        return True

    def after_send(self, prepared: PreparedJob, queued: bool) -> None:
        span = self._sending.pop(id(prepared))
        span.set_attribute("sqsjobs.queued", queued)
        span.end()

    def around_run(self, delivery: Delivery) -> AbstractContextManager[object]:
        return self._span("process", delivery)

    def around_failed(self, delivery: Delivery) -> AbstractContextManager[object]:
        return self._span("failed", delivery)

    def on_outcome(self, delivery: Delivery, outcome: Outcome) -> None:
        # After a timeout or a crash, the run and its span were in another process.
        if not context.get_value(_HAS_RUN):
            context.attach(_carried(delivery.envelope, Context()))

    @contextmanager
    def _span(self, operation: str, delivery: Delivery) -> Iterator[None]:
        envelope, message = delivery.envelope, delivery.message
        parent = _carried(envelope, Context())  # not what a forked runner happened to inherit
        sender = trace.get_current_span(parent).get_span_context()
        about = _about(operation, envelope, message.queue, delivery.connection)
        span = self._tracer.start_span(
            f"{operation} {short_name(message.queue)}",
            parent,
            SpanKind.CONSUMER,
            about | {"sqsjobs.attempt": envelope.failures + 1},
            links=[Link(sender)] if sender.is_valid else [],
        )
        # Never detached: each delivery has a context of its own, and what follows the run in it,
        # such as sending a chain's next step, belongs under this span.
        context.attach(context.set_value(_HAS_RUN, True, trace.set_span_in_context(span, parent)))
        error = None
        try:
            yield
        except BaseException as raised:
            if error := _error_in(raised):
                span.set_attribute("error.type", type(error).__name__)
                span.set_status(StatusCode.ERROR)
                span.record_exception(error)
            raise
        finally:
            span.end()
            if error and not isinstance(error, Exception):  # stopped, and about to be killed
                telemetry.flush()


def _about(operation: str, envelope: Envelope, queue: str, via: Connection) -> dict[str, str]:
    # By name, since importing that class would import boto3.
    return (_SQS if type(via).__name__ == "SqsConnection" else _OTHER) | {
        "messaging.operation.name": operation,
        "messaging.operation.type": "send" if operation == "send" else "process",
        "messaging.destination.name": short_name(queue),
        "messaging.message.id": envelope.id,
        "sqsjobs.job": envelope.job,
    }


def _carrying(envelope: Envelope, current: Context) -> Envelope:
    headers: dict[str, str] = {}
    propagate.inject(headers, current)
    return envelope.replace(trace=headers) if headers else envelope


def _carried(envelope: Envelope, default: Context) -> Context:
    headers = (envelope.model_extra or {}).get("trace")
    if not isinstance(headers, dict):  # another service may mean something else by the key
        return default
    texts = {name: value for name, value in headers.items() if isinstance(value, str)}
    return propagate.extract(texts, default)


def _error_in(raised: BaseException) -> BaseException | None:
    """None for a release, a wait or a delete, which are not errors."""
    if isinstance(raised, BaseExceptionGroup) and (signals := raised.subgroup(ControlFlow)):
        return _error_in(signals.exceptions[0])
    if isinstance(raised, Fail | TryAgain | Unrecognized):
        return raised.error
    return None if isinstance(raised, ControlFlow) else raised
