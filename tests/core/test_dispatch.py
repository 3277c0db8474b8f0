import asyncio
import gc
import json
import multiprocessing
import os
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from sqsjobs import DispatchError, Job, configure, connections, dispatch_many
from sqsjobs._util import clock
from sqsjobs.aws import clients
from sqsjobs.aws_lambda import handler
from sqsjobs.errors import AccessDenied, ConfigurationError, QueueNotFound, ServiceError
from sqsjobs.testing import receive_lambda_event
from tests.support.app import Async, Eager, Scripted
from tests.support.standin import StandIn


def keys(sqs, queue="default"):
    return [body["data"]["key"] for body in sqs.bodies(queue)]


def test_every_form_of_dispatch(site):
    site.provision("mail")
    receipts = [
        Scripted(key="a").dispatch(),
        Scripted.dispatch(key="b"),
        asyncio.run(Scripted(key="c").adispatch()),
        asyncio.run(Scripted.adispatch(key="d")),
    ]
    assert [(body["id"], "queued") for body in site.sqs.bodies()] == receipts
    assert keys(site.sqs) == ["a", "b", "c", "d"]
    Scripted().dispatch(delay=timedelta(days=3), queue="mail", group="tenant-7")
    [message] = site.sqs.peek("mail")
    assert message["Attributes"]["MessageGroupId"] == "tenant-7"
    assert 880 < message["HiddenFor"] <= 900
    assert json.loads(message["Body"])["due_at"] == pytest.approx(clock.now() + 259_200, abs=30)


@pytest.mark.parametrize("delay", [0.5, 900, 901, 3 * 86_400, 30 * 86_400])
def test_a_delay_of_any_length_is_kept_and_spends_nothing(delay, site, jobs):
    Scripted().dispatch(delay=datetime.now(UTC) + timedelta(seconds=delay))
    due_at = clock.now() + delay
    jobs.advance(delay / 2)
    jobs.drain()
    jobs.advance(delay / 2)
    jobs.drain()
    [run] = site.notes("start")
    assert run.at >= due_at - 0.01 and run.attempts == 1


@pytest.mark.parametrize(
    ("routing", "advice"),
    [
        ({"delay": datetime(2030, 1, 1)}, "no time zone"),
        ({"delay": -1}, "from 0 seconds"),
        ({"delay": "5m"}, "seconds or a timedelta"),
        ({"queue": "no good"}, "letters, digits"),
        ({"queue": "a.fifo", "delay": 1}, "cannot delay"),
        ({"deduplication_id": "x"}, "needs a FIFO queue"),
        ({"connection": "rabbit"}, "no connection 'rabbit'"),
        ({"connection": "amqp://user:hunter2@host"}, "no back end for amqp://"),
    ],
)
def test_bad_routing_is_refused(routing, advice):
    with pytest.raises(ConfigurationError, match=advice) as error:
        Scripted().dispatch(**routing)
    assert "hunter2" not in str(error.value)


def test_the_sync_memory_and_null_connections(site):
    Async(key="now").dispatch(connection="sync")
    Scripted(key="never").dispatch(connection="null")
    Scripted(key="kept").dispatch(connection="memory", queue="kept")
    assert [note.key for note in site.notes("done")] == ["now"]
    [message] = connections.get("memory").receive("kept", limit=9, wait=0, lease=9)
    assert "kept" in message.body and site.sqs.size() == 0


def test_adispatch_leaves_the_loop_free(site):
    site.sqs.configure(latency_ms=300)

    async def turns():
        sending, count = asyncio.create_task(Scripted().adispatch()), 0
        while not sending.done():
            count += await asyncio.sleep(0.001, 1)
        return count

    assert asyncio.run(turns()) > 5


def test_a_producer_only_resolves_and_sends_and_creates_nothing(site):
    site.sqs.configure(deny=["GetQueueAttributes", "ListQueues", "CreateQueue"])
    site.sqs.reset()
    configure()
    Scripted().dispatch()
    dispatch_many([Scripted(), Scripted()])
    assert site.sqs.stats()["calls"] == {"GetQueueUrl": 1, "SendMessage": 1, "SendMessageBatch": 1}
    Scripted(padding=os.urandom(200_000).hex()).dispatch()
    with pytest.raises(QueueNotFound, match="sqsjobs provision --queue typo"):
        Scripted().dispatch(queue="typo")
    site.sqs.configure(deny=["SendMessage"])
    with pytest.raises(AccessDenied, match="sqs:SendMessage on default"):
        Scripted().dispatch()
    assert site.sqs.size() == 4


def test_importing_touches_neither_boto3_nor_the_network(site):
    site.sqs.reset()
    code = "import sys, tests.support.app; assert 'botocore' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert site.sqs.stats()["requests"] == 0


def test_names_urls_and_arns_reach_their_queue_signed_for_its_region(site):
    from sqsjobs.aws import clients

    site.set(SQSJOBS_PREFIX="app-")
    site.provision("mail")
    signed = []
    for region in (None, "eu-west-3"):
        clients.client("sqs", region).meta.events.register(
            "before-send.sqs.SendMessage",
            lambda request, **_: signed.append(request.headers["Authorization"].split(b"/")[2]),
        )
    Scripted().dispatch(queue="mail")
    Scripted().dispatch(queue="https://sqs.eu-west-3.amazonaws.com/123456789012/app-mail")
    Scripted().dispatch(queue="arn:aws:sqs:eu-west-3:123456789012:app-mail")
    assert site.sqs.size("app-mail") == 3
    assert signed == [b"us-east-1", b"eu-west-3", b"eu-west-3"]


def _dispatch_from_50_threads():
    start = threading.Barrier(50)
    with ThreadPoolExecutor(50) as pool:
        list(pool.map(lambda _: (start.wait(), Scripted().dispatch()), range(50)))


def _in_fork(parents_client):
    from sqsjobs.aws import clients

    _dispatch_from_50_threads()
    assert clients.client("sqs") is not parents_client


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_forks_share_nothing_that_breaks(site):
    from sqsjobs.aws import clients

    configure()
    _dispatch_from_50_threads()
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=_in_fork, args=[clients.client("sqs")]) for _ in range(2)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0]
    assert len({body["id"] for body in site.sqs.bodies()}) == 150


def many(count, **fields):
    return [Scripted(key=str(n), **fields) for n in range(count)]


def test_bulk_batches_by_count_and_by_bytes(site):
    assert dispatch_many(iter(many(25))).queued == 25
    assert site.sqs.calls("SendMessageBatch") == 3
    site.sqs.reset()
    dispatch_many(many(10, padding=os.urandom(200_000).hex()))  # 300 KB each, compressed
    assert site.sqs.stats()["requests"] >= 4 and site.sqs.size() == 35


def test_bulk_repeats_refused_entries_and_sends_none_twice(site):
    site.sqs.configure(entry_fail_rate=0.1)
    dispatch_many(many(500))
    assert sorted(map(int, keys(site.sqs))) == list(range(500))


def test_bulk_names_exactly_the_job_that_was_refused_for_good(site):
    site.sqs.call("SetQueueAttributes", "default", Attributes={"MaximumMessageSize": "1024"})
    jobs = many(25)
    jobs[20].padding = "x" * 2000
    with pytest.raises(DispatchError, match=r"1 job.s. were not queued.*24 were") as error:
        dispatch_many(jobs)
    assert error.value.jobs == [jobs[20]] and type(error.value.errors[0]) is ServiceError
    assert sorted(map(int, keys(site.sqs))) == [n for n in range(25) if n != 20]


@pytest.mark.parametrize("wrap", [list, iter])
def test_bulk_that_must_give_up_accounts_for_every_job(site, wrap):
    site.sqs.configure(deny=["SendMessage"])
    jobs = many(5000)
    with pytest.raises(DispatchError, match="denied sqs:SendMessage") as error:
        dispatch_many(wrap(jobs))
    assert sorted(int(job.key) for job in [*error.value.jobs, *error.value.unread]) == [
        *range(5000)
    ]
    assert site.sqs.calls("SendMessageBatch") < 100


def test_bulk_sends_what_came_before_a_bad_job_or_a_broken_generator(site):
    def rows():
        yield from many(3)
        raise OSError("the file ended early")

    with pytest.raises(OSError, match="ended early"):
        dispatch_many(rows())
    jobs = many(4)
    jobs[2].key = object()
    with pytest.raises(DispatchError) as error:
        dispatch_many(jobs)
    assert error.value.jobs == jobs[2:] and site.sqs.size() == 5


def test_bulk_reads_only_a_window_ahead_of_what_it_has_sent(site):
    def rows():
        for n in range(6000):
            if n % 1000 == 999:
                assert n - site.sqs.count("sent") <= 2000
            yield Scripted()

    assert dispatch_many(rows()).queued == 6000


def test_the_endpoint_setting_outranks_boto3s(site):
    class Plain(Job):
        def handle(self): ...

    with StandIn() as other:
        other.call("CreateQueue", QueueName="default")
        configure(endpoint_url=other.url)
        Plain().dispatch()
        assert (other.size(), site.sqs.size()) == (1, 0)


def test_configuring_again_lets_the_old_clients_go(site):
    Scripted().dispatch()
    old = weakref.ref(clients.client("sqs")), weakref.ref(connections.get())
    configure()
    gc.collect()
    assert [each() for each in old] == [None, None]


def test_bulk_names_its_refusals_even_when_the_generator_breaks_after_them(site):
    def jobs():
        yield Scripted(key="refused")
        raise KeyError("a bad row")

    site.sqs.configure(deny=["SendMessage"])
    with pytest.raises(DispatchError) as error:
        dispatch_many(jobs())
    assert [job.key for job in error.value.jobs] == ["refused"]
    assert isinstance(error.value.__cause__, KeyError)


@pytest.mark.parametrize("hours", [12, 24])
@pytest.mark.usefixtures("smooth_sqs")
def test_a_backoff_beyond_sqs_longest_lease_is_kept(site, hours):
    Eager(runs=[f"retry {hours * 3600}", "ok"]).dispatch()
    for leap in (0, hours * 3600 - 60, 60):
        assert not site.notes("done")
        site.advance(leap)
        handler(event := receive_lambda_event())
        [record] = event["Records"]
        site.sqs.call("DeleteMessage", "default", ReceiptHandle=record["receiptHandle"])
    assert [run.attempts for run in site.notes("start")] == [1, 2]


@pytest.mark.parametrize("option", [{"id": "7"}, {"uses": {"batch": {"id": "7"}}}])
def test_the_parts_of_a_message_cannot_be_set_through_dispatch(jobs, option):
    for dispatch in (Scripted().dispatch, partial(dispatch_many, [Scripted()])):
        with pytest.raises(TypeError, match=f"no option '{next(iter(option))}'"):
            dispatch(**option)
    jobs.assert_not_dispatched()
