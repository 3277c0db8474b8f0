"""The templates are valid, jobs run on what they make, and all ways in make the same things."""

import json
import os
import re
import sys
from pathlib import Path

import pytest

from sqsjobs import connections
from sqsjobs.aws import clients
from tests.infra.cloud import arn
from tests.infra.templates import INFRA, UNKNOWN, Template, Terraform, grants, run
from tests.support.app import Scripted
from tests.support.standin import until

TOPIC = arn("sns", "pager")
QUEUES = {
    "Queue": "default",
    "FailedQueue": "default-failed",
    "FifoQueue": "default.fifo",
    "FailedFifoQueue": "default-failed.fifo",
}

# Each resource of the templates, and the module's resources that make up the same thing.
TWINS = {
    "Queue": ['aws_sqs_queue.jobs["default"]'],
    "FailedQueue": ['aws_sqs_queue.failed["default"]'],
    "FifoQueue": ['aws_sqs_queue.jobs["default.fifo"]'],
    "FailedFifoQueue": ['aws_sqs_queue.failed["default.fifo"]'],
    "Table": ["aws_dynamodb_table.store"],
    "Bucket": [
        "aws_s3_bucket.payloads",
        "aws_s3_bucket_lifecycle_configuration.payloads",
        "aws_s3_bucket_public_access_block.payloads",
        "aws_s3_bucket_server_side_encryption_configuration.payloads",
    ],
    "ProducerPolicy": ['aws_iam_policy.role["producer"]'],
    "WorkerPolicy": ['aws_iam_policy.role["worker"]'],
    "OperatorPolicy": ['aws_iam_policy.role["operator"]'],
    "FunctionLogs": ["aws_cloudwatch_log_group.function[0]"],
    "FunctionRole": [
        "aws_iam_role.function[0]",
        "aws_iam_role_policy.function_logs[0]",
        "aws_iam_role_policy_attachment.function[0]",
    ],
    "Function": [
        "aws_lambda_function.jobs[0]",
        "aws_lambda_function_recursion_config.jobs[0]",
        "aws_s3_object.package[0]",
    ],
    "Jobs": ['aws_lambda_event_source_mapping.jobs["default"]'],
    "FifoJobs": ['aws_lambda_event_source_mapping.jobs["default.fifo"]'],
    "Tick": [
        "aws_cloudwatch_event_rule.tick[0]",
        "aws_cloudwatch_event_target.tick[0]",
        "aws_lambda_permission.tick[0]",
    ],
    "FailedAlarm": ['aws_cloudwatch_metric_alarm.failed["default"]'],
    "FifoFailedAlarm": ['aws_cloudwatch_metric_alarm.failed["default.fifo"]'],
    "AgeAlarm": ['aws_cloudwatch_metric_alarm.age["default"]'],
    "FifoAgeAlarm": ['aws_cloudwatch_metric_alarm.age["default.fifo"]'],
    "Cluster": ["aws_ecs_cluster.workers[0]"],
    "Logs": ["aws_cloudwatch_log_group.workers[0]"],
    "ExecutionRole": ["aws_iam_role.execution[0]", "aws_iam_role_policy_attachment.execution[0]"],
    "TaskRole": [
        "aws_iam_role.task[0]",
        "aws_iam_role_policy.protect_task[0]",
        "aws_iam_role_policy_attachment.task[0]",
    ],
    "Task": ["aws_ecs_task_definition.worker[0]"],
    "Service": ["aws_ecs_service.worker[0]"],
    "Scaling": ["aws_appautoscaling_target.workers[0]"],
    "OnBacklog": ['aws_appautoscaling_policy.backlog["default"]'],
    "OnFifoBacklog": ['aws_appautoscaling_policy.backlog["default.fifo"]'],
}

# Where the provider spells a property otherwise than CloudFormation does.
SPELLINGS = {
    "assignpublicip=disabled": "assignpublicip=false",
    "attributetype": "type",
    "expirationindays": "days",
    "managedpolicyarns": "policyarn",
    "maximummessagesize": "maxmessagesize",
    "messageretentionperiod": "messageretentionseconds",
    "queue": "eventsourcearn",
    "schedule": "scheduleexpression",
    "sseenabled": "enabled",
    "visibilitytimeout": "visibilitytimeoutseconds",
    "keytype=hash": "hashkey=pk",
    "keytype=range": "rangekey=sk",
}


def settings_in(value, key=""):
    """Each `key=value` in there at any depth, in a form that ignores how a tool nests them."""
    if isinstance(value, str) and value[:1] in ("{", "["):
        value = json.loads(value)
    if isinstance(value, list):
        return {setting for each in value for setting in settings_in(each, key)}
    if isinstance(value, dict):
        fields = {re.sub(r"[_-]", "", name).lower(): each for name, each in value.items()}
        if fields.keys() == {"name", "value"}:
            return settings_in({fields["name"]: fields["value"]})
        if fields.keys() == {"key", "value"}:
            return settings_in({fields["key"]: fields["value"]})
        return {setting for name, each in fields.items() for setting in settings_in(each, name)}
    key = "name" if key.endswith("name") else SPELLINGS.get(key, key)
    setting = f"{key}={value}".lower()
    return {SPELLINGS.get(setting, setting)} if value != UNKNOWN else set()


def test_cfn_lint_finds_nothing():
    run(Path(sys.executable).with_name("cfn-lint"), *INFRA.glob("*.yaml"))


def test_the_module_is_valid_and_formatted(tmp_path, moto_url):
    Terraform(tmp_path, moto_url)("validate")
    run("tofu", "fmt", "-check", "-diff", INFRA / "terraform")


def test_the_templates_and_the_module_make_the_same_things(tmp_path, moto_url):
    (package := tmp_path / "lambda.zip").write_bytes(b"code")
    plan = Terraform(tmp_path, moto_url).plan(
        prefix="shop-",
        app="shop",
        alarm_actions=[TOPIC],
        fargate={"image": "shop:1", "subnets": ["subnet-1"], "security_groups": ["sg-1"]},
        **{"lambda": {"package": str(package), "runtime": "python3.13", "timeout": 300}},
    )
    given = {"Prefix": "shop-", "App": "shop", "AlarmTopic": TOPIC, "JobsStack": "jobs"}
    given |= {"Image": "shop:1", "Subnets": ["subnet-1"], "SecurityGroups": ["sg-1"]}
    given |= {"LambdaRuntime": "python3.13", "Timeout": 300}
    made = {}
    for name in ("template.yaml", "fargate.yaml"):
        template = Template(name, plan["aws_s3_bucket.payloads"]["bucket"], **given)
        made |= {resource: template[resource] for resource in template.source["Resources"]}
    made |= {name: event["Properties"] for name, event in made["Function"].pop("Events").items()}
    assert made.keys() == TWINS.keys()
    assert sorted(plan) == sorted(address for twins in TWINS.values() for address in twins)

    # A plan has no values for what hangs on a new resource, and the tools name their own way.
    del made["Function"]["CodeUri"], made["Service"]["Cluster"]
    del made["FunctionRole"]["Policies"][0]["PolicyDocument"]
    for name, properties in made.items():
        twins = [plan[address] for address in TWINS[name]]
        if document := properties.get("PolicyDocument"):
            assert grants(document) == grants(json.loads(twins[0]["policy"])), name
        else:
            assert settings_in(properties) - settings_in(twins) == set(), name


def test_the_module_makes_any_queues_and_no_runtime_unless_asked(tmp_path, moto_url):
    plan = Terraform(tmp_path, moto_url).plan(queues=["mail", "ledger.fifo"])
    queues = {each["name"] for address, each in plan.items() if address.startswith("aws_sqs_")}
    assert queues == {"mail", "mail-failed", "ledger.fifo", "ledger-failed.fifo"}
    assert not [address for address in plan if re.match("aws_(lambda|ecs|iam_role)", address)]


@pytest.fixture
def moto_site(bare_site, moto_url):
    bare_site.set(AWS_ENDPOINT_URL=moto_url)
    return bare_site


def read_back(prefix, bucket):
    """The settings that AWS reports of an installation's queues, table and bucket."""
    sqs, dynamodb, table = clients.client("sqs"), clients.client("dynamodb"), f"{prefix}sqsjobs"
    found = {}
    for queue in QUEUES.values():
        url = sqs.get_queue_url(QueueName=prefix + queue)["QueueUrl"]
        attributes = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
        found[queue] = attributes | {"RedrivePolicy": attributes.get("RedrivePolicy", "{}")}
    found["table"] = dynamodb.describe_table(TableName=table)["Table"]
    found["table"] |= dynamodb.describe_time_to_live(TableName=table)["TimeToLiveDescription"]
    found["bucket"] = clients.client("s3").get_bucket_lifecycle_configuration(Bucket=bucket)[
        "Rules"
    ]
    return found


def test_provision_makes_what_the_template_does(moto_site, prefix):
    moto_site.provision("default", "default.fifo")
    found = read_back(prefix, f"{prefix}bucket")
    template = Template("template.yaml", f"{prefix}bucket", Prefix=prefix)
    for resource, queue in QUEUES.items():
        wanted = template[resource]
        wanted.pop("VisibilityTimeout", None)  # it matters only to Lambda, and follows its timeout
        tags = connections.get().call("ListQueueTags", queue, {}).get("Tags", {})
        assert [tag["Key"] for tag in wanted.pop("Tags", [])] == list(tags)
        assert wanted.pop("QueueName") == prefix + queue
        assert settings_in(wanted) <= settings_in(found[queue]), queue

    table, wanted = found["table"], template["Table"]
    assert table["KeySchema"] == wanted["KeySchema"]
    assert table["AttributeDefinitions"] == wanted["AttributeDefinitions"]
    assert table["BillingModeSummary"]["BillingMode"] == wanted["BillingMode"]
    ttl = {"AttributeName": table["AttributeName"], "Enabled": True}
    assert (table["TimeToLiveStatus"], ttl) == ("ENABLED", wanted["TimeToLiveSpecification"])
    assert settings_in(template["Bucket"]["LifecycleConfiguration"]) == settings_in(found["bucket"])


def run_jobs_on(site):
    """A plain job, one too large for SQS, a FIFO retry (which needs the table) and a failure."""
    Scripted(key="plain").dispatch()
    Scripted(key="large", padding=os.urandom(1_200_000).hex()).dispatch()
    Scripted(key="fifo", runs=["release 0", "ok"]).dispatch(queue="default.fifo")
    Scripted(key="broken", runs=["raise"]).dispatch(queue="default.fifo")
    worker = site.work("--queue", "default,default.fifo")
    until(lambda: len(site.notes("done")) == 3 and site.notes("failed"), 60, lambda: worker.output)
    assert worker.stop() == 0
    assert {note.key for note in site.notes("done")} == {"plain", "large", "fifo"}
    counts = site.json("status", "--queue", "default,default.fifo")
    assert [(each["waiting"], each["failed"]) for each in counts] == [(0, 0), (0, 1)]


def test_jobs_run_on_a_stack_made_from_the_template(moto_site, prefix):
    given = {"Prefix": prefix, "LambdaRuntime": "none"}
    cloudformation = clients.client("cloudformation", read_timeout=120)
    cloudformation.create_stack(
        StackName=f"{prefix}jobs",
        TemplateBody=(INFRA / "template.yaml").read_text(),
        Parameters=[{"ParameterKey": key, "ParameterValue": text} for key, text in given.items()],
        Capabilities=["CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"],
    )
    [stack] = cloudformation.describe_stacks(StackName=f"{prefix}jobs")["Stacks"]
    outputs = {output["OutputKey"]: output["OutputValue"] for output in stack["Outputs"]}
    moto_site.set(SQSJOBS_BUCKET=outputs["Bucket"])
    run_jobs_on(moto_site)


@pytest.mark.skipif("TEST_APPLY" not in os.environ, reason="takes minutes; set TEST_APPLY=1")
@pytest.mark.timeout(900)
def test_jobs_run_on_what_the_module_makes_and_the_doctor_approves(moto_site, moto_url, prefix):
    tofu = Terraform(moto_site.folder, moto_url)
    tofu("apply", "-auto-approve", prefix=prefix)
    moto_site.set(**json.loads(tofu("output", "-json", "settings")))
    moto_site.run("doctor", "--queue", "default,default.fifo")
    run_jobs_on(moto_site)
    with pytest.raises(AssertionError, match="prevent_destroy"):
        tofu("plan", prefix="other-")
