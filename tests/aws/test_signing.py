from datetime import datetime

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials

from sqsjobs.aws.signing import signed_headers


@pytest.mark.parametrize("token", [None, "FwoG/session+token=="])
@pytest.mark.parametrize(
    "url",
    [
        "https://sqs.eu-west-1.amazonaws.com",
        "http://127.0.0.1:9324/",
        "https://gate.test/a%20b/./q",
    ],
)
def test_the_headers_are_those_that_botocore_would_send(monkeypatch, url, token):
    credentials = ReadOnlyCredentials("key-id", "secret/+é", token)
    body = '{"QueueUrl": "café"}'.encode()
    ours = signed_headers(url, "eu-west-1", "ReceiveMessage", body, credentials)

    signed_at = datetime.strptime(ours["x-amz-date"], "%Y%m%dT%H%M%S%z")
    monkeypatch.setattr("botocore.auth.get_current_datetime", lambda: signed_at)
    headers = {
        "Content-Type": "application/x-amz-json-1.0",
        "Host": url.split("/")[2],
        "X-Amz-Target": "AmazonSQS.ReceiveMessage",
    }
    request = AWSRequest("POST", url, headers, body)
    SigV4Auth(credentials, "sqs", "eu-west-1").add_auth(request)
    assert ours == {name.lower(): value for name, value in request.headers.items()}
