"""Reading the ledger, racing, and dying."""

import threading
from bisect import bisect_left
from contextlib import suppress
from pathlib import Path

from sqsjobs import stores
from tests.support import ledger


def ran(what="ran"):
    return [each.key for each in ledger.read(what)]


def reports():
    return {each.key: each.counts for each in ledger.read("report")}


def mend():
    Path("mended").touch()


def at_once(count, action):
    """What `action` returns on each of so many threads, which start together."""
    gate, results = threading.Barrier(count), []

    def run():
        gate.wait()
        results.append(action())

    threads = [threading.Thread(target=run) for _ in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(results) == count
    return results


class Killed(KeyboardInterrupt):
    """The core lets this through, so nothing is settled."""


class Fuse:
    """Kills the process at its nth write to the store or a queue, before or after that is made.

    Then it stays dead: no clean-up gets through.
    """

    def __init__(self, jobs, monkeypatch, nth, after):
        self.left, self.after, self.dead, self.blown = nth, after, False, False
        self.jobs, self._lock = jobs, threading.Lock()
        for target, name in (stores.stand_in, "commit"), (jobs.connection, "send"):
            monkeypatch.setattr(target, name, self._guard(getattr(target, name)))

    def _guard(self, call):
        def guarded(*arguments):
            with self._lock:
                if self.dead:
                    raise Killed
                self.left -= 1
                if self.left:
                    return call(*arguments)
                self.dead = self.blown = True
                if self.after:
                    call(*arguments)
                raise Killed

        return guarded

    def survive(self, action):
        """Do it, and if that is killed, do it again once the leases have run out."""
        with suppress(Killed):
            return action()
        self.dead = False
        self.jobs.advance(3601)
        return action()


def most_within(seconds, times):
    """The most of these times that any window of that length holds."""
    times = sorted(times)
    return max(bisect_left(times, time + seconds) - at for at, time in enumerate(times))
