"""How features attach to the core, which names none of them.

An extension is told of each step in a job's life. It applies to a job if the job's message has
state under the extension's name, if the extension left a note on the current delivery, or if the
`applies_to` function that it was registered with says so. Each extension owns at most one
`MessageState`, and reads no other's.

The built-in extensions are registered in `sqsjobs/_built_ins.py`. An integration registers its own
when the user sets it up. Waiting for a database's commit has a separate protocol, in
`dispatch/transactions.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # `import sqsjobs` loads this module, and must not load pydantic.
    from sqsjobs.core.definition.options import Options
    from sqsjobs.core.dispatch.prepared import PreparedJob
    from sqsjobs.core.execute.delivery import Delivery
    from sqsjobs.core.execute.outcomes import Outcome
    from sqsjobs.core.message.envelope import Envelope


class AskAgain(Exception):
    """Raised by `before_send` if its answer depends on a send that another producer has begun.

    The sender asks again shortly. It first finishes its other sends, since the other producer may
    be waiting for those. The extension must make sure that the wait ends.
    """


class Extension:
    """Override the methods that you need.

    Messages come twice and processes die at any moment, so each method must be safe to repeat.
    """

    def on_prepare(self, prepared: PreparedJob) -> None:
        """Add state to `prepared.envelope`, on the caller's thread and in its context.

        The job may be sent much later and by another process, which has only the envelope. So note
        here whatever depends on the job's fields, and leave the store alone.
        """

    def contention_key(self, prepared: PreparedJob) -> str | None:
        """Name the store record that `before_send` and `after_send` use for this job, if any.

        A bulk send takes jobs with the same key in order, and jobs with different keys in parallel.
        """
        return None

    def before_send(self, prepared: PreparedJob, earlier: PreparedJob | None) -> bool:
        """Return False to drop the job as a duplicate. This may replace `prepared.envelope`.

        `earlier` is a job with the same contention key that is about to be sent in the same bulk
        send. If this job is dropped and that one's send fails, both are reported as not queued.

        Raises:
            AskAgain: The answer is not known yet.
        """
        return True

    def after_send(self, prepared: PreparedJob, queued: bool) -> None:
        """Follow up a `before_send` that returned True. Errors from here are only logged."""

    def around_run(self, delivery: Delivery) -> AbstractContextManager[object]:
        """Enclose the building of the job, its middleware and `handle()`.

        To keep the job from running, raise one of the exceptions in `execute/control_flow.py`.
        """
        return nullcontext()

    def around_failed(self, delivery: Delivery) -> AbstractContextManager[object]:
        """Enclose the building of a fresh instance, and its `failed()`."""
        return nullcontext()

    def on_outcome(self, delivery: Delivery, outcome: Outcome) -> None:
        """React to how a delivery ended. After a kill, this is called in another process.

        For a final outcome this is a follow-up (see `execute/follow_ups.py`): if it raises because
        of an outage it is called again later, and any other error lists the job as failed. For a
        retry or a release it is called once, and its errors are only logged.
        """

    def has_successor(self, envelope: Envelope) -> bool:
        """Say whether another job carries on this one's work, as a chain's next step does."""
        return False

    def on_successor(self, envelope: Envelope, successor: PreparedJob) -> None:
        """Pass state on from a job to the one that carries on its work."""

    def on_failed_job_retried(self, envelope: Envelope) -> Envelope:
        """Return the envelope with which a failed job is to be queued again."""
        return envelope


class _Registration(NamedTuple):
    load: Callable[[], Extension]
    applies_to: Callable[[Options], object] | None


_registered: dict[str, _Registration] = {}


def register(
    name: str,
    load: Callable[[], Extension],
    applies_to: Callable[[Options], object] | None = None,
) -> None:
    """Add an extension. Those registered earlier enclose those registered later.

    Args:
        name: The `uses_key` of its message state, if it has any. Registering a name again does
            nothing.
        load: Makes the extension. It is called once, when a job first needs it.
        applies_to: Says, from a job's options, whether it applies although the message does not
            name it.
    """
    global _registered
    if name not in _registered:
        # The dict is replaced and not changed, since another thread may be going through it.
        _registered = _registered | {name: _Registration(cache(load), applies_to)}


def for_job(options: Options, names: Collection[str] | None) -> dict[str, Extension]:
    """Return the extensions that are named or that apply to such a job, outermost first."""
    found = {}
    for name, (load, applies_to) in _registered.items():
        if (names and name in names) or (applies_to and applies_to(options)):
            found[name] = load()
    return found


def has_successor(options: Options, envelope: Envelope) -> bool:
    """Whether any extension will have another job carry on this one's work."""
    return any(each.has_successor(envelope) for each in for_job(options, envelope.uses).values())


def pass_state_on(options: Options, envelope: Envelope, successor: PreparedJob) -> None:
    """Let each of a job's extensions pass its state on to the job that carries on its work."""
    for extension in for_job(options, envelope.uses).values():
        extension.on_successor(envelope, successor)


def is_registered(name: str) -> bool:
    """Whether this process knows an extension of that name."""
    return name in _registered
