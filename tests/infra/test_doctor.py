"""`sqsjobs doctor`: each fault is found, and the command that it prints mends it."""

import json
import re
import shlex

import pytest
from click.testing import CliRunner

from sqsjobs import Job, configure
from sqsjobs.aws import clients
from sqsjobs.aws_lambda.invocation import Invocation
from sqsjobs.cli import cli
from sqsjobs.core.definition import registry
from sqsjobs.operations.doctor.functions import RESERVE
from tests.infra.cloud import arn
from tests.infra.templates import Template

QUEUES = "--queue=default,default.fifo"


@pytest.fixture(autouse=True)
def one_plain_job(monkeypatch, bare_site):
    monkeypatch.setattr(registry, "_classes", {})
    bare_site.set(SQSJOBS_APP="")

    class Plain(Job):
        def handle(self): ...


def findings(queues=QUEUES):
    done = CliRunner().invoke(cli, ["doctor", queues, "--json"], catch_exceptions=False)
    found = [each for each in json.loads(done.stdout) if each["status"] != "ok"]
    assert done.exit_code == any(each["status"] == "problem" for each in found)
    return found


def expect(*phrases, queues=QUEUES):
    """The doctor finds these, in order, and nothing else. Returns the fixes."""
    found = findings(queues)
    assert len(found) == len(phrases), found
    for phrase, finding in zip(phrases, found, strict=True):
        assert phrase in finding["problem"] and finding["fix"], found
    return [finding["fix"] for finding in found]


def mend(fixes, queues=QUEUES):
    """Carry out the fixes, which leaves nothing to find."""
    for fix in fixes:
        program, *words = shlex.split(re.search(r"[Rr]un: (.*)", fix)[1])
        if program == "sqsjobs":
            assert CliRunner().invoke(cli, words).exit_code == 0
        else:
            call_aws(*words)
    expect(queues=queues)


def call_aws(service, command, *words):
    options = dict(zip(words[::2], words[1::2], strict=True))
    client = clients.client(service, options.pop("--region", None))
    operation = client.meta.service_model.operation_model(command.title().replace("-", ""))
    request = {}
    for name, shape in operation.input_shape.members.items():
        if (
            text := options.pop("--" + clients.method_name(name).replace("_", "-"), None)
        ) is not None:
            read = {"string": str, "list": str.split}.get(shape.type_name, json.loads)
            request[name] = read(text)
    assert not options
    getattr(client, command.replace("-", "_"))(**request)


@pytest.fixture
def change(sqs, prefix):
    def change(queue, **attributes):
        texts = {name: str(value) for name, value in attributes.items()}
        sqs.call("SetQueueAttributes", prefix + queue, Attributes=texts)
        configure()  # forget what was read of the queue

    return change


def test_a_sound_setup_passes_and_is_only_read(cloud, bare_site, prefix):
    done = bare_site.run("doctor", QUEUES, "--app", "tests.support.app")
    assert done.stdout.split("\n") == [
        f"ok        queue {prefix}default",
        f"ok        queue {prefix}default.fifo",
        f"ok        store {prefix}sqsjobs",
        f"ok        bucket {prefix}bucket",
        f"ok        function {prefix}sqsjobs",
        "",
        "No problem(s) found.",
        "",
    ]
    actions = {call.action.partition(":")[2] for call in cloud.calls}
    assert all(action.startswith(("Get", "Describe", "List")) for action in actions)


def test_what_is_missing_is_found_and_not_created(cloud, bare_site, sqs, prefix):
    bare_site.set(SQSJOBS_STORE=f"{prefix}other", SQSJOBS_BUCKET=f"{prefix}other")
    sqs.call("CreateQueue", QueueName=f"{prefix}old")
    queues = "--queue=mail,old"
    missing = "mail does not exist", "no dead-letter queue", "table", "bucket"
    expect(*missing, queues=queues)
    mend(expect(*missing, queues=queues), queues)


def test_a_queue_that_would_lose_jobs(cloud, sqs, change, prefix):
    change("default", MessageRetentionPeriod=3600, MaximumMessageSize=262_144)
    sqs.set_max_receives(f"{prefix}default", 4)
    sqs.set_max_receives(f"{prefix}default.fifo", 10)
    mend(expect("retention is 60m", "262,144", "maxReceiveCount is 4", "maxReceiveCount is 10"))


def test_a_dead_letter_queue_that_would_lose_jobs(cloud, sqs, change, prefix):
    sqs.call("CreateQueue", QueueName=f"{prefix}deader")
    onward = json.dumps(
        {"deadLetterTargetArn": arn("sqs", f"{prefix}deader"), "maxReceiveCount": 3}
    )
    settings = {"MessageRetentionPeriod": 4 * 86_400, "MaximumMessageSize": 262_144}
    change("default-failed", **settings, RedrivePolicy=onward)
    sqs.call("DeleteQueue", f"{prefix}default-failed.fifo")
    mend(expect("retention of 4d", "262,144", "redrive policy of its own", "does not exist"))


def test_a_table_that_never_forgets_or_has_other_keys(cloud, bare_site, prefix):
    dynamodb, table = clients.client("dynamodb"), f"{prefix}sqsjobs"

    def set_ttl(attribute, enabled):
        wanted = {"AttributeName": attribute, "Enabled": enabled}
        dynamodb.update_time_to_live(TableName=table, TimeToLiveSpecification=wanted)

    set_ttl("expires", False)
    mend(expect("TTL is off"))
    set_ttl("ttl", True)
    expect("TTL is on ttl")
    dynamodb.create_table(
        TableName=f"{prefix}orders",
        BillingMode="PAY_PER_REQUEST",
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
    )
    bare_site.set(SQSJOBS_STORE=f"{prefix}orders")
    expect("keys are not")


def test_no_store_is_a_problem_only_for_what_needs_one(cloud, bare_site):
    bare_site.set(SQSJOBS_STORE="none")
    expect(queues="--queue=default")

    class Lonely(Job):
        job_name, unique_for = "Lonely", 60

        def handle(self): ...

    expect("needed by default.fifo, Lonely")


def test_a_bucket_that_keeps_payloads_too_long_or_not_long_enough(cloud, prefix):
    def set_rules(*rules):
        wanted = [{"Status": "Enabled", "Expiration": {"Days": 7}} | rule for rule in rules]
        clients.client("s3").put_bucket_lifecycle_configuration(
            Bucket=f"{prefix}bucket", LifecycleConfiguration={"Rules": wanted}
        )

    tagged = {"ID": "tagged", "Filter": {"Tag": {"Key": "kind", "Value": "temporary"}}}
    set_rules({"ID": "logs", "Filter": {"Prefix": "logs/"}}, tagged)
    mend(expect("No lifecycle rule"))
    set_rules({"ID": "everything", "Filter": {"Prefix": ""}})
    expect("everything deletes payloads after 7 day(s)")


def test_a_function_and_mappings_that_would_lose_jobs(cloud, change):
    standard, fifo = cloud.mappings
    standard |= {"FunctionResponseTypes": [], "MaximumBatchingWindowInSeconds": 5}
    fifo |= {"BatchSize": 10, "FilterCriteria": {"Filters": [{"Pattern": "{}"}]}}
    cloud.function["RecursiveLoop"] = "Terminate"
    change("default", VisibilityTimeout=120)
    faults = "lacks ReportBatchItemFailures", "125s", "filter", "batch size of 10", "loop detection"
    fixes = expect(*faults)
    assert "hunter2" not in str(findings())
    mend(fixes)


def test_partial_batch_is_read_as_the_handler_would_read_it(cloud):
    variables, queues = cloud.function["Environment"]["Variables"], "--queue=default"
    variables["SQSJOBS_PARTIAL_BATCH"] = " Yes "
    expect(queues=queues)
    variables["SQSJOBS_PARTIAL_BATCH"] = "ture"
    [finding] = findings(queues)
    assert "set it to true or false" in finding["problem"]
    del variables["SQSJOBS_PARTIAL_BATCH"]
    expect("SQSJOBS_PARTIAL_BATCH is not true", queues=queues)
    cloud.mappings[0]["FunctionResponseTypes"] = []
    expect(queues=queues)
    variables["SQSJOBS_PARTIAL_BATCH"] = "false"
    configure(partial_batch=True)
    expect("Lambda deletes unfinished jobs", queues=queues)


def test_timeouts_too_short_for_the_apps_jobs(cloud):
    class Slow(Job):
        job_name, timeout = "Slow", 800

        def handle(self): ...

    class OnWorkers(Slow):
        queue, timeout = "encodes", 7200

    advice, *commands = expect("Slow may run for 800s", "default is 720s", "default.fifo is 720s")
    assert "timeout to 810s" in advice
    cloud.function["Timeout"] = 810
    mend(commands)


@pytest.mark.parametrize("timeout", [3, 60, 900, 5400])
def test_the_time_allowed_for_an_outcome_is_what_the_handler_keeps_back(monkeypatch, timeout):
    monkeypatch.setattr("time.monotonic", lambda: 0)
    assert timeout - Invocation([], timeout).deadlines.stop_jobs_at <= RESERVE


def test_reserved_concurrency_that_would_throttle(cloud):
    cloud.function["ReservedConcurrentExecutions"] = 39
    expect("reserved concurrency, 39")
    cloud.function["ReservedConcurrentExecutions"] = 40
    expect()
    del cloud.mappings[0]["ScalingConfig"]
    expect("reserved concurrency, 40")


def test_an_account_whose_concurrency_would_throttle(cloud):
    cloud.account_concurrency = 10
    expect("unreserved concurrency, 10")
    default = Template("template.yaml", "bucket").source["Parameters"]["MaxConcurrency"]["Default"]
    for mapping in cloud.mappings:
        mapping["ScalingConfig"] = {"MaximumConcurrency": default}
    expect()
    del cloud.mappings[0]["ScalingConfig"]
    expect("unreserved concurrency, 10")
    cloud.account_concurrency = 900
    expect()


def test_a_fifo_queue_with_the_low_quota_gets_advice_and_passes(cloud, change):
    change("default.fifo", DeduplicationScope="queue", FifoThroughputLimit="perQueue")
    assert [each["status"] for each in findings()] == ["advice"]
    mend(expect("300 calls a second"))


def test_what_it_may_not_read_of_lambda_is_unchecked_and_hides_no_problem(cloud):
    cloud.denied = {"GetFunctionRecursionConfig"}
    cloud.mappings[1]["BatchSize"] = 2
    assert [each["status"] for each in findings()] == ["problem", "unchecked"]
    cloud.denied = {"ListEventSourceMappings"}
    done = CliRunner().invoke(cli, ["doctor"])
    assert done.exit_code == 0 and "AWS denied lambda:ListEventSourceMappings" in done.stdout
    assert done.stdout.endswith("No problem(s) found. 1 check(s) could not be made.\n")


def test_without_credentials_it_says_so(bare_site, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    done = bare_site.run("doctor", check=False)
    assert done.returncode == 1 and "No AWS credentials were found" in done.stdout
    assert "No jobs are loaded" in done.stderr and "Traceback" not in done.stderr


def test_a_database_is_checked_without_aws(bare_site):
    bare_site.set(SQSJOBS_CONNECTION="sqlite:///jobs.sqlite3", SQSJOBS_BUCKET="")
    assert [each["kind"] for each in findings("--queue=default")] == ["queue", "store"]
    mend(["Run: sqsjobs provision"], "--queue=default")
    assert bare_site.sqs.stats()["calls"] == {}
