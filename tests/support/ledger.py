"""What the jobs did, kept in a file outside the processes that ran them."""

import json
import os
from pathlib import Path
from types import SimpleNamespace

from sqsjobs._util import clock


def _path():
    return Path(os.environ.get("TEST_FOLDER", "."), "ledger")


def note(what, key="", **facts):
    line = json.dumps({"what": what, "key": key, "at": clock.now(), "pid": os.getpid(), **facts})
    with _path().open("a") as file:
        file.write(line + "\n")


def read(what=None, key=None):
    lines = _path().read_text().split("\n")[:-1] if _path().exists() else []
    entries = (SimpleNamespace(**json.loads(line)) for line in lines)
    return [each for each in entries if what in (None, each.what) and key in (None, each.key)]
