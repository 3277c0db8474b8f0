from uuid import uuid4

import pytest

from sqsjobs import connections, settings, stores
from sqsjobs.connections.memory import MemoryConnection
from sqsjobs.stores.memory import MemoryStore


@pytest.fixture(params=["memory", "sqs"])
def connection(request):
    if request.param == "memory":
        return MemoryConnection()
    request.getfixturevalue("site")
    return connections.get("sqs")


@pytest.fixture(params=["memory", "dynamodb"])
def store(request):
    if request.param == "memory":
        return MemoryStore()
    settings.configure(store=f"store-{uuid4()}", endpoint_url=request.getfixturevalue("moto_url"))
    store = stores.get("A test")
    assert store.provision() is True
    return store
