"""Marks on SQS. A mark is a tag on the queue, so it is gone once the queue is deleted."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from sqsjobs import settings
from sqsjobs.aws import clients
from sqsjobs.aws.errors import translated
from sqsjobs.connections.base import dead_letter_name, full_name, short_name
from sqsjobs.errors import AccessDenied, QueueNotFound

if TYPE_CHECKING:
    from sqsjobs.connections.sqs import SqsConnection

LONGEST_TAG_VALUE = 256
NO_PACKAGES = "-"  # The templates write this too, since CloudFormation wants a value.
MANY_QUEUES = 100
READERS = 4  # SQS allows an account only 30 tagging calls a second.


def write(connection: SqsConnection, queue: str, app: str, packages: Sequence[str]) -> None:
    """Tag the queue with the app's name, and as many of the packages as fit."""
    if not full_name(queue).startswith(settings.current().prefix):
        return  # It was given by its URL or ARN, and `read` would never come to it.
    value = textwrap.shorten(" ".join(packages), LONGEST_TAG_VALUE, placeholder="")
    connection.call("TagQueue", queue, {"Tags": {_tag(app): value or NO_PACKAGES}})


def read(connection: SqsConnection, app: str) -> dict[str, list[str]]:
    """The packages in the app's tag, for each queue under the prefix that has that tag."""

    def tags_of(url: str) -> dict[str, str]:
        try:
            return dict(connection.call("ListQueueTags", url, {}).get("Tags", {}))
        except (AccessDenied, QueueNotFound):  # It is someone else's, or was just deleted.
            return {}

    urls = _candidates()
    with ThreadPoolExecutor(READERS) as pool:
        all_tags = list(pool.map(tags_of, urls))
    return {
        short_name(url): tags[_tag(app)].removeprefix(NO_PACKAGES).split()
        for url, tags in zip(urls, all_tags, strict=True)
        if _tag(app) in tags
    }


def _candidates() -> list[str]:
    """The URLs of the queues whose tags are worth a request each."""
    prefix = settings.current().prefix
    request = {"QueueNamePrefix": prefix} if prefix else {}
    with translated("sqs:ListQueues", "this account"):
        paginator = clients.client("sqs").get_paginator("list_queues")
        pages = paginator.paginate(**request, PaginationConfig={"PageSize": 1000})
        urls = {full_name(url): url for page in pages for url in page.get("QueueUrls", ())}
    dead_letters = {dead_letter_name(name) for name in urls}
    names = [name for name in urls if name not in dead_letters]
    if len(names) > MANY_QUEUES:
        # In a large shared account, asking about every queue would make each command slow.
        names = [name for name in names if dead_letter_name(name) in urls]
    return [urls[name] for name in names]


def _tag(app: str) -> str:
    return f"sqsjobs:{app}"
