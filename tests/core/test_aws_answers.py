"""Answers that AWS documents and that neither the stand-in nor moto gives."""

import io

import pytest
from botocore.response import StreamingBody
from botocore.stub import Stubber

from sqsjobs import connections
from sqsjobs.aws import clients
from sqsjobs.aws.errors import Throttled
from sqsjobs.aws.s3 import S3Bucket
from sqsjobs.errors import AccessDenied, QueueNotFound, ServiceError, Unavailable

URL = "http://127.0.0.1:9/123456789012/"


@pytest.mark.parametrize(
    ("code", "status", "kind", "words"),
    [
        ("AWS.SimpleQueueService.NonExistentQueue", 400, QueueNotFound, "provision"),
        ("QueueDoesNotExist", 400, QueueNotFound, "provision"),
        ("AccessDeniedException", 400, AccessDenied, "sqs:ReceiveMessage"),
        ("KMS.AccessDeniedException", 400, AccessDenied, "kms:Decrypt"),
        ("KmsAccessDenied", 400, AccessDenied, "kms:Decrypt"),
        ("KmsThrottled", 400, Throttled, "KmsThrottled"),
        ("RequestThrottled", 403, Throttled, "RequestThrottled"),
        ("ThrottlingException", 400, Throttled, "ThrottlingException"),
        ("OverLimit", 403, Unavailable, "OverLimit"),
        ("ExpiredToken", 403, Unavailable, "renew"),
        ("InternalError", 500, Unavailable, "InternalError"),
        ("InvalidParameterValue", 400, ServiceError, "InvalidParameterValue"),
    ],
)
def test_each_error_code_is_told_apart(code, status, kind, words):
    with Stubber(clients.client("sqs")) as answers:
        answers.add_client_error("receive_message", code, http_status_code=status)
        with pytest.raises(kind, match=words) as error:
            connections.get().receive(URL + "mail", limit=1, wait=0, lease=1)
    assert type(error.value) is kind


def test_credentials_that_are_renewed_and_still_expired_are_an_outage(tmp_path, monkeypatch):
    stale = '"AccessKeyId": "a", "SecretAccessKey": "b", "Expiration": "2020-01-01T00:00:00Z"'
    (tmp_path / "stale").write_text(f'{{"Version": 1, "SessionToken": "c", {stale}}}')
    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {tmp_path}/stale")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(Unavailable, match="still expired"):
        connections.get().describe(URL + "mail")


def test_a_queues_name_is_not_taken_for_its_region():
    assert connections.get().address(URL + "my-queue-1.fifo").region is None


def test_an_object_that_arrives_cut_short_is_an_outage_and_not_a_damaged_payload():
    with Stubber(clients.client("s3")) as answers:
        reply = {"Body": StreamingBody(io.BytesIO(b"half"), 8), "ContentLength": 8}
        answers.add_response("get_object", reply)
        with pytest.raises(Unavailable):
            S3Bucket("payloads").get("key", 100)
