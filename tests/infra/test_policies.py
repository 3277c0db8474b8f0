"""Each role does all that it is for, and its calls are held against its policy, both ways."""

import os
from fnmatch import fnmatch

from click.testing import CliRunner
from starlette.testclient import TestClient

from sqsjobs import Batch, batch, chain, dispatch_many
from sqsjobs.cli import cli
from sqsjobs.connections.base import DAY
from sqsjobs.core.definition import registry
from sqsjobs.dashboard import create_app
from sqsjobs.testing import receive_lambda_event
from tests.infra.app import Debounced, Limited, Unique
from tests.infra.templates import Template, grants
from tests.support.app import Eager, Scripted

QUEUES = "--queue=default,default.fifo"
OWN_JOBS = ("tests.infra.", "tests.support.")

MAY_GO_UNUSED = {
    "s3:ListBucket",  # no call is named so, but without it S3 says "denied" of a missing object
    "dynamodb:DeleteItem",  # any update may end in one, and PutItem can erase a record too
}


def large(**fields):
    return Scripted(**fields, padding=os.urandom(1_200_000).hex())


def produce(site):
    # A loader that takes days must keep its callback's payload from expiring.
    with batch(always=large(key="loaded")).open(key="import"):
        site.advance(2 * DAY)
    loading = batch(allow_failures=True).open()
    loading.add([Scripted(key="member"), Scripted(key="bad", runs=["raise"])], key=lambda j: j.key)
    assert Batch.get(loading.id).total == 2

    dispatch_many([Limited(key="limited"), Unique(key="unique"), Debounced(key="debounced")])
    chain(Scripted(key="first"), batch([Scripted(key="inner")]), large(key="last")).dispatch()
    Eager(key="retried", runs=["save 1;raise", "ok"]).dispatch()
    Eager(key="fifo", runs=["raise", "ok"]).dispatch(queue="default.fifo")
    large(key="large", runs=["raise"]).dispatch()
    Scripted(key="broken", runs=["raise"]).dispatch(queue="default.fifo")
    return loading.id


def work(site):
    app = "--app=tests.infra.app,tests.infra.scheduled"
    worker = site.work(QUEUES, app, "--concurrency=4", "--schedule")
    keys = "loaded member limited unique debounced last retried fifo scheduled"
    for key in keys.split():
        site.noted("done", key=key, timeout=60)
    site.noted("failed", 3)
    assert worker.stop() == 0


def work_on_lambda(site, prefix):
    variables = {"AWS_ACCESS_KEY_ID": "worker", "SQSJOBS_APP": "tests.infra.scheduled"}
    function = site.function(environment=variables)
    Eager(key="on lambda", runs=["raise", "ok"]).dispatch(queue="default.fifo")
    assert function.invoke(receive_lambda_event("default.fifo", wait=5))["batchItemFailures"]
    site.sqs.send("another service's", f"{prefix}default-failed")  # the sweep puts it back
    site.advance(5 * DAY)  # for the sweep to renew the failed jobs, and their payloads
    assert function.invoke({"sqsjobs": "tick", "queues": ["default.fifo"]}) == {}


def operate(site, batch_id):
    site.advance(5 * DAY)
    for line in (
        f"doctor {QUEUES}",
        f"status {QUEUES}",
        "pause default",
        "resume default",
        "restart",
        "dispatch Scripted --queue=default.fifo",
        "batch list",
        f"batch retry {batch_id}",
        f"batch cancel {batch_id}",
        "failed export failed.jsonl",
        "failed sweep",
        "failed retry --job=Scripted --yes",
        "failed forget --queue=default.fifo --all --yes",
        "clear default --yes",
    ):
        done = CliRunner().invoke(cli, line, catch_exceptions=False)
        assert done.exit_code == 0, done.output
    with TestClient(create_app(authorize=lambda request: True), "http://127.0.0.1") as dashboard:
        for page in ("/", "/workers", "/batches", "/schedule"):
            assert dashboard.get(page).status_code == 200


def kinds(granted):
    """What one queue needs, its FIFO twin may have too."""
    return {(action, resource.removesuffix(".fifo")) for action, resource in granted}


def test_each_policy_allows_what_its_role_calls_and_no_more(cloud, bare_site, prefix, monkeypatch):
    bare_site.sqs.configure(rough=False)  # Lagging counts would put the sweep off.
    # doctor runs in this process, and would judge the jobs of every other test too.
    own = {n: cls for n, cls in registry.jobs().items() if n.startswith(OWN_JOBS)}
    monkeypatch.setattr(registry, "jobs", lambda: own)
    bare_site.set(AWS_ACCESS_KEY_ID="producer")
    batch_id = produce(bare_site)
    # A worker tags only a queue that lacks the tag.
    bare_site.sqs.call("UntagQueue", f"{prefix}default", TagKeys=[f"sqsjobs:{prefix}:default"])
    bare_site.set(AWS_ACCESS_KEY_ID="worker")
    work(bare_site)
    bare_site.set(AWS_ACCESS_KEY_ID="test")
    work_on_lambda(bare_site, prefix)
    bare_site.set(AWS_ACCESS_KEY_ID="operator")
    operate(bare_site, batch_id)

    template = Template("template.yaml", f"{prefix}bucket", Prefix=prefix)
    denied, unused = [], []
    for role in ("producer", "worker", "operator"):
        granted, used = grants(template[f"{role.title()}Policy"]["PolicyDocument"]), set()
        for call in (call for call in cloud.calls if call.caller == role):
            allowing = {g for g in granted if g[0] == call.action and fnmatch(call.resource, g[1])}
            denied += [] if allowing else [call]
            used |= allowing
        spare = kinds(granted) - kinds(used)
        unused += [(role, *each) for each in spare if each[0] not in MAY_GO_UNUSED]
    assert not denied and not unused, f"Denied: {denied}\nUnused: {unused}"
