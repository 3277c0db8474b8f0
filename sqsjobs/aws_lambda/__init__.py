"""The Lambda runtime. Set the function's handler to `sqsjobs.aws_lambda.handler`.

`invocation` decides which of an event's jobs start and in what order, `executor` runs them, and
`completer` then sends, deletes and hides their messages.
"""

import logging
import os
from collections.abc import Mapping
from typing import Any

from sqsjobs import settings, telemetry
from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.aws_lambda.invocation import Invocation
from sqsjobs.connections.base import Message
from sqsjobs.core.definition import discovery
from sqsjobs.errors import ConfigurationError

LONGEST_INVOCATION_S = 900

_loaded_app: tuple[str, ...] | None = None


def handler(event: Mapping[str, Any], context: Any = None) -> dict[str, Any]:
    """Run the jobs of an SQS event, or do the periodic work for `{"sqsjobs": "tick"}`.

    Args:
        event: The event, as Lambda passes it.
        context: Lambda's context, which gives the deadline. A test may leave it out.

    Returns:
        For an SQS event, `{"batchItemFailures": [...]}` with the messages that must stay.

    Raises:
        ConfigurationError: The event is of another kind, or the app cannot be imported.
        SqsJobsError: Messages must stay and `SQSJOBS_PARTIAL_BATCH` is not set, or a job's outcome
            could not be stored. The messages of finished jobs have been deleted by then.

    Example:
        handler(lambda_event(SendInvoice(order_id=42)), LambdaContext(timeout=30))
    """
    _load_app()
    seconds_left: float = LONGEST_INVOCATION_S
    if hasattr(context, "get_remaining_time_in_millis"):
        seconds_left = context.get_remaining_time_in_millis() / 1000
    if isinstance(event, Mapping) and event.get("sqsjobs") == "tick":
        # A function that only runs jobs need not pay for this import in its cold start.
        from sqsjobs.aws_lambda.tick import tick

        tick(event.get("queues", ()), seconds_left)
        return {}
    request_id = str(getattr(context, "aws_request_id", ""))
    unfinished = Invocation(_messages(event), seconds_left, request_id).run()
    return {"batchItemFailures": [{"itemIdentifier": message.id} for message in unfinished]}


def _load_app() -> None:
    global _loaded_app
    if _loaded_app != settings.current().app:
        discovery.load_app()
        _loaded_app = settings.current().app
    telemetry.start()


def _messages(event: Mapping[str, Any]) -> list[Message]:
    now = clock.now()
    try:
        return [
            Message.of(
                record["eventSourceARN"],
                record["messageId"],
                record["receiptHandle"],
                record["body"],
                record.get("attributes", {}),
                now,
            )
            for record in event["Records"]
        ]
    except (KeyError, TypeError):
        raise ConfigurationError(
            'This handler takes an SQS event or {"sqsjobs": "tick"}. Check the function\'s trigger.'
        ) from None


if "AWS_LAMBDA_RUNTIME_API" in os.environ:
    if not log.level:
        log.setLevel(logging.INFO)
    # This loads the app during Lambda's init phase. If the handler is the user's own module, that
    # module is still being imported, so the app is loaded at the first event.
    if os.environ.get("_HANDLER", "").startswith(__name__):
        _load_app()
