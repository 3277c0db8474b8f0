"""Checking, encoding and addressing a job. Nothing is queued here."""

from datetime import datetime
from uuid import uuid4

from sqsjobs import connections, settings
from sqsjobs._util import clock, durations
from sqsjobs._util.queue_reference import queue_reference
from sqsjobs.connections.base import SendOnly, is_fifo, short_name
from sqsjobs.core import extensions
from sqsjobs.core.definition import registry
from sqsjobs.core.definition.base import JobBase, has_handle
from sqsjobs.core.definition.options import Options
from sqsjobs.core.dispatch.prepared import PreparedJob, Routing
from sqsjobs.core.message import codec, packing
from sqsjobs.core.message.envelope import VERSION, Envelope
from sqsjobs.errors import ConfigurationError, DefinitionError


def prepare(
    job: JobBase, routing: Routing, *, id: str = "", may_be_dropped: bool = True
) -> PreparedJob:
    """Make a job ready to be sent.

    Args:
        job: The job. Later changes to this object do not change what is sent.
        routing: The arguments that the user gave to the dispatch.
        id: The job's id, if it must be the same each time. The default is a random one.
        may_be_dropped: False keeps `unique_for` and `debounce` from applying.

    Raises:
        TypeError: `job` is no job, or `routing` has an unknown argument.
        ConfigurationError: The queue or the delay is not valid.
        PayloadError: A field would not come back the same, or the payload is too large.
    """
    _refuse_wrong_arguments(job, routing)
    options = registry.options_of(type(job))
    now = clock.now()
    try:
        queue = queue_reference(routing.get("queue") or options.queue or settings.current().queue)
        delay = _delay_in_seconds(routing, options, now)
    except ValueError as error:
        raise ConfigurationError(f"{type(job).__name__}: {error}.") from None
    _refuse_what_the_queue_lacks(queue, delay, routing)

    group = job.group_key() if routing.get("group") is None else routing["group"]
    connection = connections.for_dispatch(routing.get("connection") or options.connection)
    data, decoded_job = codec.encode(job)
    after_commit = routing.get("after_commit")
    if after_commit is None:
        after_commit = options.after_commit or routing.get("session") is not None
    prepared = PreparedJob(
        envelope=Envelope(
            v=VERSION,
            id=id or str(uuid4()),
            job=options.job_name or "",
            group=None if group is None else str(group),
            queued_at=round(now, 3),
            data=data,
            due_at=now + delay if delay else 0,
        ),
        connection=connection,
        queue=queue,
        options=options,
        job=decoded_job,
        after_commit=after_commit,
        session=routing.get("session"),
        deduplication_id=routing.get("deduplication_id"),
        # A job that runs here and now never waits on a queue, so it cannot be a repeat.
        may_be_dropped=may_be_dropped and not isinstance(connection, SendOnly),
    )
    tell_extensions(prepared)
    prepared.envelope = packing.pack(prepared.envelope, connection, queue, options.encrypted)
    return prepared


def tell_extensions(prepared: PreparedJob) -> None:
    """Call each extension's `on_prepare`."""
    for extension in extensions.for_job(prepared.options, prepared.envelope.uses).values():
        extension.on_prepare(prepared)


def _refuse_wrong_arguments(job: object, routing: Routing) -> None:
    if not isinstance(job, JobBase):
        given = f"the class {job.__name__}" if isinstance(job, type) else f"a {type(job).__name__}"
        raise TypeError(f"Expected jobs, as in [SendInvoice(order_id=1), ...], but got {given}.")
    if not has_handle(type(job)):
        raise DefinitionError(f"{type(job).__name__} has no handle() method. Give it one.")
    for name in routing.keys() - Routing.__optional_keys__:
        raise TypeError(
            f"dispatch() has no option {name!r}. It takes {', '.join(Routing.__annotations__)}; "
            f"fields go in {type(job).__name__}(...)."
        )


def _delay_in_seconds(routing: Routing, options: Options, now: float) -> float:
    delay = routing.get("delay")
    if isinstance(delay, datetime):
        if delay.utcoffset() is None:
            raise ValueError("delay is a datetime with no time zone; give it one, such as UTC")
        delay = max(delay.timestamp() - now, 0)
    return options.delay if delay is None else durations.seconds(delay, "delay")


def _refuse_what_the_queue_lacks(queue: str, delay: float, routing: Routing) -> None:
    if is_fifo(queue) and delay:
        raise ConfigurationError(
            f"A FIFO queue ({short_name(queue)}) cannot delay a job. Use a standard queue."
        )
    if routing.get("deduplication_id") and not is_fifo(queue):
        raise ConfigurationError(
            f"deduplication_id needs a FIFO queue, and {short_name(queue)} is not. Use unique_for."
        )
