"""The Lambda runtime. Set the function's handler to `sqsjobs.aws_lambda.handler`."""

import logging
import os
from collections.abc import Mapping
from typing import Any

from sqsjobs import settings, telemetry
from sqsjobs._util import clock
from sqsjobs._util.logs import log
from sqsjobs.aws_lambda.invocation import Invocation
from sqsjobs.connections.base import Message
from sqsjobs.core.definition import registry
from sqsjobs.errors import ConfigurationError

_loaded_app: tuple[str, ...] | None = None


def handler(event: Mapping[str, Any], context: Any = None) -> dict[str, Any]:
    """Run the jobs of an SQS event, or do the periodic work for `{"sqsjobs": "tick"}`."""
    _load_app()
    seconds_left = getattr(context, "get_remaining_time_in_millis", lambda: 9e8)() / 1000
    if isinstance(event, Mapping) and event.get("sqsjobs") == "tick":
        from sqsjobs.aws_lambda.tick import tick

        tick(event.get("queues", ()), seconds_left)
        return {}
    unfinished = Invocation(_messages(event), seconds_left).run()
    return {"batchItemFailures": [{"itemIdentifier": message.id} for message in unfinished]}


def _load_app() -> None:
    global _loaded_app
    if _loaded_app != settings.current().app:
        registry.load_app()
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
    # During Lambda's init phase, unless the handler is the user's own module, still importing us.
    if os.environ.get("_HANDLER", "").startswith(__name__):
        _load_app()
