import pytest

from sqsjobs import failed
from tests.support import python

PRODUCER = """
from sqsjobs import batch, chain, dispatch_many
from tests.support.app import *
from tests.telemetry.traced import Nested, tracer
with tracer.start_as_current_span("request"):
    {}
"""


@pytest.fixture(autouse=True)
def traced(site):
    site.set(SQSJOBS_APP="tests.support.app,tests.telemetry.traced")


def in_a_request(code):
    python.run("-c", PRODUCER.format(code), timeout=60)


def work(site, *flags):
    worker = site.work(*flags)
    site.drained()
    assert worker.stop() == 0


def spans(site, name=None):
    return sorted((n.span for n in site.notes("span", name)), key=lambda span: span["start_time"])


def paths(site):
    """Each span as the names from its root down, such as `request > send > process`."""
    by_id = {span["context"]["span_id"]: span for span in spans(site)}

    def path(span):
        above = f"{path(by_id[span['parent_id']])} > " if span["parent_id"] else ""
        return above + span["name"].split()[0]

    return sorted(map(path, by_id.values()))


@pytest.mark.parametrize("runtime", ["worker", "lambda"])
def test_one_trace_goes_from_the_request_through_every_retry(site, runtime):
    in_a_request("Eager(key='hunter2', runs=['release 0', 'raise', 'ok']).dispatch()")
    [sent] = site.sqs.bodies()
    if runtime == "worker":
        work(site)
    else:
        function = site.function()
        for count in (1, 2, 3):
            function.poll()
            # The span must be exported by now, because Lambda freezes the process next.
            assert len(spans(site, "process default")) == count
    assert paths(site) == ["request", "request > send", *["request > send > process"] * 3]
    [send], runs = spans(site, "send default"), spans(site, "process default")
    assert (send["kind"], runs[0]["kind"]) == ("SpanKind.PRODUCER", "SpanKind.CONSUMER")
    assert [run["status"]["status_code"] for run in runs] == ["UNSET", "ERROR", "UNSET"]
    assert [run["attributes"]["sqsjobs.attempt"] for run in runs] == [1, 1, 2]
    assert runs[1]["attributes"] == {
        "messaging.system": "aws_sqs",
        "messaging.system.name": "aws.sqs",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "default",
        "messaging.message.id": sent["id"],
        "sqsjobs.job": "tests.support.app.Eager",
        "sqsjobs.attempt": 1,
        "error.type": "ValueError",
    }
    assert runs[1]["links"][0]["context"]["span_id"] == send["context"]["span_id"]
    assert "hunter2" not in str(spans(site))


def test_each_step_of_a_chain_is_a_child_of_the_run_before(stored_site):
    in_a_request(
        "chain(Eager(runs=['raise', 'ok']), batch([Scripted(), Scripted()]), Scripted()).dispatch()"
    )
    work(stored_site)
    runs = [path for path in paths(stored_site) if path.endswith("process")]
    assert runs == ["request" + " > send > process" * depth for depth in (1, 1, 2, 2, 3)]


def test_spans_and_dispatches_inside_an_async_job_are_its_children(site):
    in_a_request("Nested().dispatch()")
    work(site)
    assert paths(site)[-1] == "request > send > process > query > send > process"


def test_a_sync_run_leaves_the_callers_span_current(site):
    in_a_request("Scripted().dispatch_sync(); tracer.start_span('after').end()")
    assert paths(site) == [
        "request",
        "request > after",
        "request > send",
        "request > send > process",
    ]


def test_a_send_after_the_commit_belongs_to_the_span_that_dispatched(site):
    in_a_request(
        """import sqlalchemy, sqlalchemy.orm, sqsjobs.contrib.sqlalchemy as contrib
    engine = sqlalchemy.create_engine("sqlite://")
    contrib.outbox_table(sqlalchemy.MetaData()).create(engine)
    sessions = contrib.watch(sqlalchemy.orm.sessionmaker(engine))
    with sessions.begin(), tracer.start_as_current_span("checkout"):
        assert Scripted().dispatch().status == "deferred"
        """
    )
    assert paths(site) == ["request", "request > checkout", "request > checkout > send"]


def test_jobs_on_one_thread_share_no_trace_and_a_foreign_trace_key_does_no_harm(site):
    in_a_request("dispatch_many([Scripted(), Scripted()])")
    for value in (None, "on", {"traceparent": 7}, {"traceparent": "nonsense", "baggage": "=;,"}):
        site.sqs.send({"job": "tests.support.app.Scripted", "trace": value})
    work(site)
    sends, runs = ["request > send"] * 2, ["request > send > process"] * 2
    assert paths(site) == [*["process"] * 4, "request", *sends, *runs]
    assert len({span["parent_id"] for span in spans(site, "process default")}) == 3
    assert len(site.notes("done")) == 6


def test_a_timed_out_run_is_exported_before_its_process_is_killed(site):
    in_a_request("chain(Hasty(runs=['sleep 30']), catch=Scripted()).dispatch()")
    work(site)
    # The last two are the spans of the chain's `catch` job.
    after = ["failed", "process", "send", "send > process"]
    assert paths(site)[2:] == [f"request > send > {path}" for path in after]
    assert spans(site, "process default")[0]["attributes"]["error.type"] == "JobTimeout"


def test_a_failed_job_that_is_retried_stays_in_its_trace_even_past_an_untraced_worker(site):
    in_a_request("Eager(runs=['raise', 'fail', 'ok']).dispatch()")
    work(site, "--app", "tests.support.app")
    assert len(failed.retry(all=True, queue="default")) == 1
    work(site)
    assert paths(site) == ["request", "request > send", "request > send > process"]


def test_a_send_that_fails_says_so_on_its_span(site):
    in_a_request("import pytest; pytest.raises(Exception, Scripted().dispatch, queue='nowhere')")
    [send] = spans(site, "send nowhere")
    assert send["attributes"]["sqsjobs.queued"] is False
