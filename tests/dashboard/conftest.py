import html
import re
from contextlib import contextmanager

import httpx
import pytest

from sqsjobs.dashboard.server import in_background

QUEUES = "default", "mail"


class Visitor(httpx.Client):
    """A browser that runs no script: it reads pages and posts their forms."""

    def __init__(self, address, **options):
        super().__init__(
            base_url=address, follow_redirects=True, trust_env=False, timeout=60, **options
        )

    def see(self, path, **query):
        return self._read(self.get(path, params=query or None))

    def submit(self, path):
        return self._read(self.post(path, headers={"Sec-Fetch-Site": "same-origin"}))

    def forms(self, verb):
        """Where the last page's forms post, of those that do `verb`."""
        return [html.unescape(to) for to in re.findall(f'action="([^"?]*/{verb}[^"]*)"', self.html)]

    def _read(self, reply):
        self.status, self.html = reply.status_code, reply.text
        return " ".join(html.unescape(re.sub(r"</?span[^>]*>|(<[^>]*>)", _gap, reply.text)).split())


def _gap(tag):
    return " " if tag[1] else ""


def address_of(site, process):
    return site.until(lambda: re.search(r"dashboard is at (\S+)\n", process.output))[1]


@contextmanager
def visiting(queues=QUEUES):
    with in_background(0, queues) as address, Visitor(address) as visitor:
        yield visitor


@pytest.fixture
def visitor(site, no_long_polls):
    site.provision("mail")
    with visiting() as visitor:
        yield visitor
