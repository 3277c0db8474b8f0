"""The test app with OpenTelemetry set up. Only other processes import it: the SDK is global."""

import json

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from sqsjobs import Job
from tests.support.app import Scripted
from tests.support.ledger import note


class ToLedger(SpanExporter):
    def export(self, spans):
        for span in spans:
            note("span", span.name, span=json.loads(span.to_json()))
        return SpanExportResult.SUCCESS


# With that delay, a span arrives only if something flushes it.
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(ToLedger(), schedule_delay_millis=3_600_000))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("app")


class Nested(Job):
    async def handle(self):
        with tracer.start_as_current_span("query"):
            await Scripted(key="inner").adispatch()
