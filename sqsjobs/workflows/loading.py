"""Adding members to a batch, a window at a time.

A job is sent first and entered on its page after, and one that ends sooner enters itself. So
whenever a loader dies, the batch counts no job that will never come.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple
from uuid import uuid4

from sqsjobs._util import clock
from sqsjobs.core.dispatch import bulk, bulk_sender
from sqsjobs.core.dispatch.prepared import PreparedJob
from sqsjobs.errors import ConfigurationError, DispatchError
from sqsjobs.workflows import headers, pages, parcels
from sqsjobs.workflows.headers import Header
from sqsjobs.workflows.pages import State
from sqsjobs.workflows.parcels import Json

THREADS = 16


class Newcomer(NamedTuple):
    prepared: PreparedJob
    page: str
    keyed: bool = False  # then `page` is only an offer: its key may have been given another


class Source:
    """Something that adds jobs: a loader or a member.

    One that `repeats` may run again. A job without a key is then known by its position in the
    stream and by its fields. A job with a key has its page remembered, so any page will do.
    """

    def __init__(self, stream: str = "", repeats: bool = False, member: Json | None = None) -> None:
        self.run = str(uuid4())
        self.stream, self.repeats = stream or self.run, repeats
        self.member = member  # its state, if it is a member of the batch
        self.positions, self.keyed_positions = itertools.count(), itertools.count()


def load(id: str, source: Source, newcomers: Iterable[Newcomer]) -> None:
    with ThreadPoolExecutor(THREADS, "sqsjobs-batch") as pool:
        for window in bulk_sender.windows(newcomers, lambda each: each.prepared):
            if not (header := headers.read(id)):
                raise ConfigurationError(f"The batch {id} has expired. Start another.")
            if not _Window(header, source, pool).add(window):
                return


class _Window:
    def __init__(self, header: Header, source: Source, pool: ThreadPoolExecutor) -> None:
        self.header, self.member, self.pool = header, source.member, pool
        self.retried_at = (source.member or {}).get("retried_at", 0)
        self._unsent: dict[str, Newcomer] = {}
        self._awaits_commit = False

    def add(self, window: list[Newcomer]) -> bool:
        """False if the batch takes no more."""
        id, header = self.header.id, self.header
        found = self._look_up(window)
        if not (new := [each for each, state in found if state in (None, State.DEFERRED)]):
            return True
        if header.stops(self.retried_at):
            headers.update(id, lambda it: it.replace(given_up=True))
            return False
        if header.sealed and not self.member and any(state is None for _, state in found):
            raise ConfigurationError(
                f"The batch {id} is sealed, so only its members can add jobs to it. "
                "Start another; if you open it by key, use a new key."
            )
        if not (header.wide or all(pages.is_narrow(each.page) for each in new)):
            headers.update(id, lambda it: it.replace(wide=True))
        self._send(new)
        if self.member and self.member["page"] == header.witness:
            # Or a batch whose members each add the next would be read whole at every step.
            headers.update(id, lambda it: it.replace(witness=new[-1].page))
        return True

    def _look_up(self, window: list[Newcomer]) -> list[tuple[Newcomer, int | None]]:
        """Each job once, on its rightful page, with the state that it has there."""
        firsts: dict[str, Newcomer] = {}
        for each in window:
            firsts.setdefault(each.prepared.envelope.id, each)
        keyed = [each for each in firsts.values() if each.keyed]
        placed = firsts | {it.prepared.envelope.id: it for it in self.pool.map(self._claim, keyed)}
        names = list({each.page for each in placed.values()})
        read = self.pool.map(partial(pages.read, self.header.id), names)
        known = dict(zip(names, read, strict=True))
        return [(each, known[each.page].get(pages.seat(id))) for id, each in placed.items()]

    def _claim(self, newcomer: Newcomer) -> Newcomer:
        """A key keeps the page that it was first offered, in whatever order it comes again."""
        store, key = pages.store(), (f"batch-member:{newcomer.prepared.envelope.id}", "-")
        ttl = max(self.header.expires_at - clock.now(), 1)
        if store.commit(key, newcomer.page, ttl, None):
            return newcomer
        return newcomer._replace(page=store.update(key, lambda page: page or newcomer.page, ttl))

    def _send(self, new: list[Newcomer]) -> None:
        header = self.header
        shared = {"id": header.id, "until": header.created_at + headers.LIFE}
        shared |= {"retried_at": self.retried_at} if self.retried_at else {}
        for prepared, page, _ in new:
            if prepared.envelope.due_at >= header.expires_at:
                raise ConfigurationError(
                    f"{prepared.envelope.job} is delayed past the 60 days that a batch may last."
                )
            parcels.enlist(
                prepared, "batch", **shared, page=page, seat=pages.seat(prepared.envelope.id)
            )
            prepared.on_queued = partial(self._on_queued, prepared)
            prepared.on_left_in_outbox = partial(self._on_left_in_outbox, prepared)
        self._unsent = {each.prepared.envelope.id: each for each in new}
        try:
            bulk.dispatch_each([each.prepared for each in new], lambda prepared: prepared)
        except DispatchError as error:
            error.jobs = [prepared.job for prepared in error.jobs]
            raise
        finally:
            self._enter(
                [it for it in new if it.prepared.envelope.id not in self._unsent], State.QUEUED
            )
        # The rest wait for a commit. A member's comes before its own end, so they can be entered
        # as they are sent, and a rollback leaves nothing to wait for.
        if self.member:
            self._awaits_commit = True
        else:
            self._enter(self._unsent.values(), State.DEFERRED)

    def _on_queued(self, prepared: PreparedJob) -> None:
        if (sent := self._unsent.pop(prepared.envelope.id)) and self._awaits_commit:
            seat = {pages.seat(prepared.envelope.id): State.QUEUED}
            pages.mark(self.header.id, sent.page, seat, self.header.expires_at)

    def _on_left_in_outbox(self, prepared: PreparedJob) -> None:
        if self._awaits_commit:  # The batch must not finish before this job has been sent.
            page = self._unsent[prepared.envelope.id].page
            seat = {pages.seat(prepared.envelope.id): State.DEFERRED}
            pages.mark(self.header.id, page, seat, self.header.expires_at)

    def _enter(self, sent: Iterable[Newcomer], state: State) -> None:
        seats: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for prepared, page, _ in sent:
            seats[page][pages.seat(prepared.envelope.id)] = state
        mark = partial(pages.mark, self.header.id, until=self.header.expires_at)
        list(self.pool.map(mark, seats, seats.values()))
