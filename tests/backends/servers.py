"""Fixtures that give a test an empty database or Redis."""

from functools import cache
from uuid import uuid4

import pytest

from tests.support import servers

KINDS = ["sqlite", "postgres", "redis"]


@pytest.fixture(scope="session")
def started(request):
    """Gives a server's URL, starting it when it is first asked for."""

    @cache
    def start(kind):
        if reason := servers.missing(kind):
            pytest.skip(reason)
        server = getattr(servers, kind)()
        url = server.__enter__()
        request.addfinalizer(lambda: server.__exit__(None, None, None))
        return url

    return start


@pytest.fixture
def empty(started, tmp_path):
    """Gives the URL of an empty `sqlite`, `postgres` or `redis`."""

    def make(kind):
        name = f"test_{uuid4().hex}"
        if kind == "sqlite":
            return f"sqlite:///{tmp_path}/{name}.db"
        url = started(kind)
        if kind == "redis":
            redis_client(url).flushall()
            return url
        # Pools outlive their tests, and the server takes only so many connections.
        drop_connections(url)
        sql(url, f"CREATE DATABASE {name}")
        return f"{url.rpartition('/')[0]}/{name}"

    return make


def redis_client(url):
    import redis

    return redis.Redis.from_url(url, decode_responses=True)


def sql(url, statement):
    """Run it as a person would, and return its rows."""
    import sqlalchemy as sa

    url = url.replace("postgresql:", "postgresql+psycopg:")
    engine = sa.create_engine(url, poolclass=sa.NullPool, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        result = connection.exec_driver_sql(statement)
        return [tuple(row) for row in result] if result.returns_rows else None


def drop_connections(url):
    """Have the server end every other client's connection. Returns how many there were."""
    if url.startswith("redis"):
        return redis_client(url).client_kill_filter(_type="normal", skipme=True)
    others = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
    query = f"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE {others}"
    return len(sql(url, query))
