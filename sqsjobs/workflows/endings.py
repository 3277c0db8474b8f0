"""Noticing that a batch has failed or finished, and sending what follows.

Whoever settles a page asks whether it was the last. The header names one page that was still
pending, so the answer usually takes one read. Only when that page has settled are all of them
read, and another chosen at random: about log(pages) times in the batch's life.
"""

import random
from functools import partial

from sqsjobs._util import clock
from sqsjobs.workflows import headers, pages, parcels
from sqsjobs.workflows.headers import Header
from sqsjobs.workflows.pages import PENDING, Counts, State

OVERDUE = 60  # after this long, anyone sends a callback that its sender has not
OUTSIDER = "-"  # the sender, when it is no job

_FAILING = frozenset({State.FAILED})


def seal(id: str) -> None:
    headers.update(id, lambda header: header.replace(sealed=True))
    review(id, OUTSIDER)


def cancel(id: str) -> None:
    def stop(header: Header) -> Header:
        if header.finished_at:
            return header
        return header.replace(cancelled_at=clock.now(), given_up=True)

    headers.update(id, stop)
    seal(id)


def note_failure(id: str, sender: str) -> None:
    _send_owed(headers.update(id, partial(_failing, sender=sender)), sender)


def review(id: str, sender: str, *, late: bool = False) -> None:
    """`late`: the sender's change may have come after the batch finished."""
    _send_owed(headers.update(id, partial(_reviewed, sender=sender, late=late)), sender)


def _reviewed(header: Header, sender: str, late: bool) -> Header:
    if not header.sealed or (header.finished_at and not late):
        return header
    header = header.replace(counts=None)
    # Once it has finished, all that can still happen is that its last failure is mended.
    awaited = PENDING | _FAILING if header.finished_at else PENDING
    if header.witness and pages.holds(pages.read(header.id, header.witness), awaited):
        return header
    earlier = None
    # Twice alike, since a member may add others and end while the folders are being read.
    while (found := pages.survey(header.id, header.wide)) != earlier:
        if waiting := [name for name, page in found.items() if pages.holds(page.value, awaited)]:
            return header.replace(witness=random.choice(waiting))
        earlier = found
    # A member widens the batch before it adds others. That changes the header, so if the survey
    # missed a folder, this one is not written.
    return _finished(header, pages.count(found.values()), sender)


def _failing(header: Header, sender: str) -> Header:
    if not (header.allow_failures or header.cancelled_at):
        header = header.replace(cancelled_at=clock.now()).owing("chain_catch", sender)
    return header.owing("catch", sender)


def _finished(header: Header, counts: Counts, sender: str) -> Header:
    now, succeeded = clock.now(), counts.done == counts.total and not header.given_up
    if counts.failed:  # the member that failed may not have said so yet
        header = _failing(header, sender)
    if succeeded:
        header = header.owing("then", sender)
    if succeeded or not header.cancelled_at:
        header = header.owing("chain_rest", sender)
    if not counts.failed:
        header = header.replace(expires_at=min(header.expires_at, now + headers.KEPT))
    return header.owing("always", sender).replace(
        counts=counts, finished_at=header.finished_at or now
    )


def _send_owed(header: Header | None, sender: str) -> None:
    """If the sender dies first, its message comes again and brings it back here."""
    from sqsjobs.workflows import chains  # a batch may be a step, and a chain may follow a batch

    if not header:
        return
    overdue = clock.now() - OVERDUE
    due = [name for name, (who, at) in header.owed.items() if who == sender or at < overdue]
    if not due:
        return
    callbacks = headers.callbacks(header.id)
    for name in due:
        if name == "chain_rest":
            chains.go_on(callbacks[name])
        else:
            parcels.send_callback(callbacks[name], header.id)
    headers.update(
        header.id, lambda it: it.replace(owed={k: v for k, v in it.owed.items() if k not in due})
    )
