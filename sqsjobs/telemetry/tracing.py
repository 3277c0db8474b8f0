"""OpenTelemetry spans: `send QUEUE` for a dispatch, and `process QUEUE` for each run.

The trace context is stored in the message's `trace` key. A worker without OpenTelemetry keeps that
key when it sends the job again, so the trace is not broken.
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

# OpenTelemetry has renamed this attribute, so spans carry both the old name and the new one.
_SQS_SYSTEM = {"messaging.system": "aws_sqs", "messaging.system.name": "aws.sqs"}
_OTHER_SYSTEM = dict.fromkeys(_SQS_SYSTEM, "sqsjobs")
_HAS_RUN = context.create_key("sqsjobs.has_run")


class Tracing(Extension):
    """The extension that starts and ends the spans. Importing the OpenTelemetry SDK turns it on."""

    def __init__(self) -> None:
        self._tracer = trace.get_tracer("sqsjobs")
        self._send_spans: dict[int, Span] = {}

    def on_prepare(self, prepared: PreparedJob) -> None:
        # The caller's span is saved now, because the send may happen after a commit or from the
        # outbox, when that span is no longer the current one.
        prepared.envelope = _inject_context(prepared.envelope, context.get_current())

    def before_send(self, prepared: PreparedJob, earlier: PreparedJob | None) -> bool:
        parent = _extract_context(prepared.envelope, context.get_current())
        attributes = _span_attributes(
            "send", prepared.envelope, prepared.queue, prepared.connection
        )
        name = f"send {short_name(prepared.queue)}"
        span = self._tracer.start_span(name, parent, SpanKind.PRODUCER, attributes)
        prepared.envelope = _inject_context(
            prepared.envelope, trace.set_span_in_context(span, parent)
        )
        self._send_spans[id(prepared)] = span
        return True

    def after_send(self, prepared: PreparedJob, queued: bool) -> None:
        span = self._send_spans.pop(id(prepared))
        span.set_attribute("sqsjobs.queued", queued)
        span.end()

    def around_run(self, delivery: Delivery) -> AbstractContextManager[object]:
        return self._span("process", delivery)

    def around_failed(self, delivery: Delivery) -> AbstractContextManager[object]:
        return self._span("failed", delivery)

    def on_outcome(self, delivery: Delivery, outcome: Outcome) -> None:
        # After a timeout or a crash, the run's span was in another process. What is dispatched
        # from here then becomes a child of the send span, and so stays in the same trace.
        if not context.get_value(_HAS_RUN):
            context.attach(_extract_context(delivery.envelope, Context()))

    @contextmanager
    def _span(self, operation: str, delivery: Delivery) -> Iterator[None]:
        envelope = delivery.envelope
        message = delivery.message
        # The default is an empty context, since a forked process may have inherited another one.
        parent = _extract_context(envelope, Context())
        sender = trace.get_current_span(parent).get_span_context()
        attributes = _span_attributes(operation, envelope, message.queue, delivery.connection)
        span = self._tracer.start_span(
            f"{operation} {short_name(message.queue)}",
            parent,
            SpanKind.CONSUMER,
            attributes | {"sqsjobs.attempt": envelope.failures + 1},
            links=[Link(sender)] if sender.is_valid else [],
        )
        # This is never detached. Each delivery has a context of its own, and the work that follows
        # the run, such as sending a chain's next step, belongs under this span.
        context.attach(context.set_value(_HAS_RUN, True, trace.set_span_in_context(span, parent)))
        error = None
        try:
            yield
        except BaseException as raised:
            error = _error_in(raised)
            if error:
                span.set_attribute("error.type", type(error).__name__)
                span.set_status(StatusCode.ERROR)
                span.record_exception(error)
            raise
        finally:
            span.end()
            # A job that was stopped, as by a timeout, may have its process killed next.
            if error and not isinstance(error, Exception):
                telemetry.flush()


def _span_attributes(
    operation: str, envelope: Envelope, queue: str, connection: Connection
) -> dict[str, str]:
    # The class is compared by name, because importing it would import boto3.
    is_sqs = type(connection).__name__ == "SqsConnection"
    system = _SQS_SYSTEM if is_sqs else _OTHER_SYSTEM
    return system | {
        "messaging.operation.name": operation,
        "messaging.operation.type": "send" if operation == "send" else "process",
        "messaging.destination.name": short_name(queue),
        "messaging.message.id": envelope.id,
        "sqsjobs.job": envelope.job,
    }


def _inject_context(envelope: Envelope, current: Context) -> Envelope:
    """Return the envelope with the trace context in its `trace` key."""
    headers: dict[str, str] = {}
    propagate.inject(headers, current)
    return envelope.replace(trace=headers) if headers else envelope


def _extract_context(envelope: Envelope, default: Context) -> Context:
    """Return the trace context that the envelope holds, or `default` if it holds none."""
    headers = (envelope.model_extra or {}).get("trace")
    if not isinstance(headers, dict):  # Another service may use the key for something else.
        return default
    texts = {name: value for name, value in headers.items() if isinstance(value, str)}
    return propagate.extract(texts, default)


def _error_in(raised: BaseException) -> BaseException | None:
    """Return the error to record on the span. A release, a wait or a delete is not one."""
    if isinstance(raised, BaseExceptionGroup):
        control_flow = raised.subgroup(ControlFlow)
        if control_flow:
            return _error_in(control_flow.exceptions[0])
    if isinstance(raised, Fail | TryAgain | Unrecognized):
        return raised.error
    return None if isinstance(raised, ControlFlow) else raised
