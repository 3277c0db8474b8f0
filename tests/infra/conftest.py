from uuid import uuid4

import pytest

from tests.infra.cloud import Cloud
from tests.infra.serving import serving
from tests.support.site import Site


@pytest.fixture
def prefix():
    """moto lives for the whole run, so each test has names of its own."""
    return f"t{uuid4().hex[:8]}-"


@pytest.fixture
def bare_site(sqs, tmp_path, monkeypatch, prefix):
    """An installation with a store and a bucket, none of it provisioned."""
    with Site(sqs, tmp_path, monkeypatch.setenv) as site:
        site.set(SQSJOBS_PREFIX=prefix, SQSJOBS_STORE="", SQSJOBS_BUCKET=f"{prefix}bucket")
        yield site


@pytest.fixture
def cloud(bare_site, sqs, moto_url, prefix):
    """That installation provisioned, with a function, behind an address that notes the calls."""
    cloud = Cloud(sqs.url, moto_url)
    with serving(cloud) as url:
        bare_site.set(AWS_ENDPOINT_URL=url)
        bare_site.provision("default", "default.fifo")
        for queue in (queues := [f"{prefix}default", f"{prefix}default.fifo"]):
            sqs.call("SetQueueAttributes", queue, Attributes={"VisibilityTimeout": "720"})
        cloud.add_function(f"{prefix}sqsjobs", queues)
        cloud.calls.clear()
        yield cloud
        bare_site.close()
