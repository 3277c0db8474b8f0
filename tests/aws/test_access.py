"""Regions, credentials and policies: what works, and what the error says when it does not."""

import pytest
from botocore.stub import Stubber

from sqsjobs import configure, connections
from sqsjobs.aws import clients
from sqsjobs.errors import AccessDenied, QueueNotFound, Unavailable
from tests.infra.serving import serving

URL = "http://127.0.0.1:9/123456789012/mail"
STS_ERROR = "<ErrorResponse><Error><Code>{}</Code><Message>{}</Message></Error></ErrorResponse>"


def test_aws_region_is_used_when_boto3_finds_no_region(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-2")
    assert clients.client("sqs").meta.region_name == "us-east-1"
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    configure()
    assert clients.client("sqs").meta.region_name == "eu-west-2"


def test_a_queue_that_may_not_be_looked_up_is_not_just_called_missing(site):
    site.sqs.configure(deny=["GetQueueUrl"])
    configure()
    with pytest.raises(QueueNotFound, match="may not call sqs:GetQueueUrl") as error:
        connections.get().describe("default")
    assert "you do not have access to it" in str(error.value)


@pytest.mark.parametrize(
    ("reason", "advice"),
    [
        ("because no VPC endpoint policy allows it", "Allow it in the VPC endpoint policy."),
        ("with an explicit deny in a service control policy", "in the service control policy."),
        ("because no permissions boundary allows it", "Allow it in the permissions boundary."),
        ("Access to the resource is denied", "the VPC endpoint's and the organization's."),
    ],
)
def test_a_denial_keeps_the_reason_and_names_the_policy_to_change(reason, advice):
    with Stubber(clients.client("sqs")) as answers:
        answers.add_client_error("get_queue_attributes", "AccessDenied", reason, 403)
        with pytest.raises(AccessDenied, match=reason) as error:
            connections.get().describe(URL)
    assert str(error.value).endswith(advice)


@pytest.mark.parametrize(
    ("code", "kind", "advice"),
    [("AccessDenied", AccessDenied, "trust policy"), ("ExpiredToken", Unavailable, "renew")],
)
def test_a_role_that_sts_refuses_is_not_blamed_on_sqs(tmp_path, monkeypatch, code, kind, advice):
    (tmp_path / "config").write_text(
        "[profile base]\naws_access_key_id = test\naws_secret_access_key = test\n"
        "[default]\nsource_profile = base\nrole_arn = arn:aws:iam::123456789012:role/jobs\n"
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    refusal = STS_ERROR.format(code, "Not for role/jobs").encode()
    with serving(lambda *request: (403, {}, refusal)) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        with pytest.raises(kind, match=f"sts:AssumeRole.*Not for role/jobs.*{advice}"):
            connections.get().describe("mail")
