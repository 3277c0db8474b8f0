"""Handle one event as a fresh Lambda process would, say so, and then time some more."""

import json
import sys
import time


class Context:
    def get_remaining_time_in_millis(self):
        return 60_000


def pydantic_alone():
    from pydantic import BaseModel

    class Plain(BaseModel):
        number: int

    def handler(event, context):
        for record in event["Records"]:
            Plain.model_validate(json.loads(record["body"])["data"])
        return {"batchItemFailures": []}

    return handler


def powertools():
    from aws_lambda_powertools.utilities import batch
    from pydantic import BaseModel

    class Plain(BaseModel):
        number: int

    def run(record):
        Plain.model_validate(record.json_body["data"])

    processor = batch.BatchProcessor(batch.EventType.SQS)
    return lambda event, context: batch.process_partial_response(event, run, processor, context)


def sqsjobs():
    from sqsjobs import Job
    from sqsjobs.aws_lambda import handler

    class Plain(Job):
        number: int

        job_name = "Plain"

        def handle(self):
            pass

    return handler


handler, event = globals()[sys.argv[1]](), json.loads(sys.argv[2])
assert handler(event, Context()) == {"batchItemFailures": []}
print("first", file=sys.stderr, flush=True)
times = []
for _ in range(200):
    began = time.perf_counter()
    handler(event, Context())
    times.append(time.perf_counter() - began)
print(sorted(times)[100], file=sys.stderr, flush=True)
