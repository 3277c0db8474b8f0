"""The handler under the real `awslambdaric`, and called directly as users' tests call it."""

import cProfile
import subprocess
import sys

import pytest

from sqsjobs import Job, dispatch_many
from sqsjobs._util import clock
from sqsjobs.aws_lambda import handler
from sqsjobs.errors import ConfigurationError
from sqsjobs.testing import lambda_event, receive_lambda_event
from tests.support.app import Async, Hasty, Scripted, Thrice

NONE_FAILED = {"batchItemFailures": []}


@pytest.mark.parametrize("partial_batch", [True, False])
def test_near_the_deadline_later_jobs_go_back_uncharged_and_none_repeats(site, partial_batch):
    dispatch_many(Scripted(key=str(n), runs=["sleep 1"]) for n in range(10))
    function = site.function(timeout=5, partial_batch=partial_batch)
    assert "errorType" not in function.poll()
    finished = len(site.notes("done"))
    assert 1 <= finished == len(site.notes("start")) <= 3
    assert site.sqs.depth() == {"visible": 10 - finished, "in_flight": 0, "delayed": 0}
    assert not any("failures" in body for body in site.sqs.bodies())


@pytest.mark.usefixtures("smooth_sqs")
def test_the_first_job_always_starts_and_the_deadline_is_its_timeout(site):
    function = site.function(timeout=6)
    dispatch_many([Scripted(key="first", runs=["block"]), Scripted(key="second")])
    assert "errorType" not in function.poll()
    [record] = site.failures()
    assert record["type"] == "JobTimeout" and "Lambda's deadline" in record["text"]
    assert not site.notes("start", "second")
    Scripted(key="third", runs=["save half;block"]).dispatch()
    event = receive_lambda_event()
    event["Records"].sort(key=lambda record: "third" in record["body"])
    site.sqs.call("PurgeQueue", "default")
    assert site.function(timeout=6).invoke(event) == NONE_FAILED
    [body] = site.sqs.bodies()
    assert site.notes("done", "second") and len(site.failures()) == 1
    assert body["checkpoint"][1] == "half" and "failures" not in body


def test_a_crash_or_a_hang_costs_one_record_of_the_event(site):
    scripts = ["ok", "crash", "ok", "freeze", "ok"]
    dispatch_many(Hasty(key=str(n), runs=[script]) for n, script in enumerate(scripts))
    assert site.function().poll() == NONE_FAILED
    assert [run.key for run in site.notes("start")] == list("01234")
    assert [record["type"] for record in site.failures()] == ["JobCrashed", "JobTimeout"]


@pytest.mark.parametrize("on_lambda", [True, False])
def test_async_jobs_of_one_event_run_at_once(site, on_lambda):
    event = lambda_event(*[Async(key=str(n), runs=["await 1"]) for n in range(5)])
    assert (site.function().invoke if on_lambda else handler)(event) == NONE_FAILED
    assert [note.what for note in site.notes() if note.key] == ["start"] * 5 + ["done"] * 5


def test_a_crash_among_async_jobs_is_charged_to_the_culprit(site):
    good = [Async(key=str(n), runs=["await 30", "ok"]) for n in range(3)]
    event = lambda_event(*good, Async(key="culprit", runs=["await 0.5;crash"]))
    assert site.function().invoke(event) == NONE_FAILED
    assert [note.key for note in site.notes("failed")] == ["culprit"]


@pytest.mark.parametrize("partial_batch", [True, False])
def test_a_waiting_fifo_job_is_kept_whether_or_not_the_mapping_reads_the_answer(
    stored_site, partial_batch
):
    site, queue = stored_site, "line.fifo"
    site.provision(queue)
    for job in (Thrice(key="a1", runs=["retry 60", "ok"]), Thrice(key="b1"), Thrice(key="a2")):
        job.dispatch(queue=queue, group=job.key[0])
    function = site.function(partial_batch=partial_batch)
    reply = function.poll(queue)
    if partial_batch:
        assert len(reply["batchItemFailures"]) == 2
    else:
        assert reply["errorType"] == "UnfinishedJobs"
    assert [round(message["HiddenFor"], -1) for message in site.sqs.peek(queue)] == [60, 0]
    site.advance(60)
    assert function.poll(queue) == NONE_FAILED
    assert [note.key for note in site.notes("done")] == ["b1", "a1", "a2"]


@pytest.mark.usefixtures("smooth_sqs")
def test_one_function_serves_several_queues(site):
    site.set(SQSJOBS_PREFIX="app-")
    site.provision("mail", "default")
    Thrice(key="a", runs=["retry 60"]).dispatch(queue="mail")
    Scripted(key="b", runs=["fail"]).dispatch()
    records = receive_lambda_event("mail")["Records"] + receive_lambda_event()["Records"]
    assert site.function().invoke({"Records": records}) == NONE_FAILED
    assert [run.queue for run in site.notes("start")] == ["mail", "default"]
    assert site.sqs.depth("app-mail")["delayed"] == 1
    assert [job["queue"] for job in site.json("failed", "retry", "--all")] == ["default"]


def test_with_no_dead_letter_queue_the_message_is_kept_and_the_handler_raises(site):
    site.sqs.call("CreateQueue", QueueName="bare")
    dispatch_many([Scripted(runs=["fail"]), Scripted(key="fine")], queue="bare")
    reply = site.function().poll("bare")
    assert "sqsjobs provision --queue bare" in reply["errorMessage"]
    assert [body["data"]["key"] for body in site.sqs.bodies("bare")] == ["job"]


def test_an_event_whose_jobs_all_succeed_imports_no_boto3(site):
    code = (
        "import sys; from sqsjobs.aws_lambda import handler;"
        f"print(handler({lambda_event(Scripted(), Async())!r}, None));"
        "assert 'botocore' not in sys.modules"
    )
    site.set(AWS_LAMBDA_RUNTIME_API="127.0.0.1:9")
    done = subprocess.run([sys.executable, "-X", "importtime", "-c", code], capture_output=True)
    assert done.returncode == 0 and b"botocore" not in done.stderr  # the runner's imports too
    assert len(site.notes("done")) == 2


def test_the_tick_sweeps(site):
    site.sqs.configure(count_lag_s=0)
    Scripted().dispatch()
    for _ in range(11):
        site.sqs.call("ReceiveMessage", "default", VisibilityTimeout=0, WaitTimeSeconds=2)
    function = site.function()
    assert site.sqs.count("redriven") and "errorType" not in function.invoke({"sqsjobs": "tick"})
    assert function.poll() == NONE_FAILED and site.notes("done")[0].at < clock.now()


def test_another_kind_of_event_is_refused():
    with pytest.raises(ConfigurationError, match="takes an SQS event"):
        handler({"Records": [{"eventSource": "aws:s3"}]})


def test_an_app_that_does_not_import_fails_the_functions_start(site):
    reply = site.function(environment={"SQSJOBS_APP": "absent"}).invoke(lambda_event(Scripted()))
    assert "There is no module 'absent'" in reply["errorMessage"]


@pytest.mark.parametrize("queue", ["default", "orders.fifo"])
def test_the_handlers_work_for_each_record_does_not_grow_with_the_event(jobs, queue):
    class Instant(Job):
        def handle(self): ...

    def calls_for_each_record(size):
        event = lambda_event(*[Instant()] * size, queue=queue)
        with cProfile.Profile() as profile:
            handler(event)
        return sum(entry.callcount for entry in profile.getstats()) / size

    calls_for_each_record(1)  # The first event pays for imports.
    assert calls_for_each_record(1000) < 1.1 * calls_for_each_record(100)
