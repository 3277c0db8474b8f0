from uuid import uuid4

import pytest

from sqsjobs import connections, settings, stores
from sqsjobs.connections.memory import MemoryConnection
from sqsjobs.stores.memory import MemoryStore
from tests.backends.servers import KINDS, empty, started  # noqa: F401


@pytest.fixture(params=["memory", "sqs", *KINDS])
def connection(request):
    if request.param == "memory":
        return MemoryConnection()
    if request.param in KINDS:
        return connections.get(request.getfixturevalue("empty")(request.param))
    request.getfixturevalue("smooth_sqs")
    request.getfixturevalue("site")
    return connections.get("sqs")


@pytest.fixture(params=["memory", "dynamodb", *KINDS])
def store(request):
    if request.param == "memory":
        return MemoryStore()
    if request.param in KINDS:
        settings.configure(store=request.getfixturevalue("empty")(request.param))
    else:
        endpoint_url = request.getfixturevalue("moto_url")
        settings.configure(store=f"store-{uuid4()}", endpoint_url=endpoint_url)
    store = stores.get("A test")
    assert store.provision() is (request.param != "redis")
    return store
