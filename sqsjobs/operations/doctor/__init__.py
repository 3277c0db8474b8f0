"""`sqsjobs doctor`, which finds settings that would lose or delay jobs. `examine` only reads."""

from collections.abc import Iterator, Sequence
from itertools import chain

from sqsjobs import connections, settings, stores
from sqsjobs.aws.s3 import S3Bucket
from sqsjobs.connections.base import full_name, is_fifo
from sqsjobs.connections.sqs import SqsConnection
from sqsjobs.errors import SqsJobsError
from sqsjobs.operations import known_queues
from sqsjobs.operations.doctor.findings import Finding, examined, fault_of
from sqsjobs.operations.doctor.functions import examine_functions
from sqsjobs.operations.doctor.queues import queue_faults
from sqsjobs.operations.doctor.quotas import fifo_throughput_faults
from sqsjobs.operations.doctor.storage import bucket_faults, store_faults

__all__ = ["Finding", "examine"]


def examine(queues: Sequence[str] = ()) -> Iterator[Finding]:
    """Yield at least one finding for each queue, the store, the bucket and each Lambda function.

    Args:
        queues: The queues to check. The default is all of the app's.
    """
    current = settings.current()
    targets = [(current.connection, queue) for queue in queues]
    if not targets:
        targets = known_queues.destinations()
        try:
            # `find` ignores a missing permission, so read the marks directly to expose one.
            connections.get().marks(known_queues.app_name())
            known = [(current.connection, queue) for queue in known_queues.find(connections.get())]
            targets = list(dict.fromkeys(targets + known))
        except SqsJobsError as error:
            unchecked = [fault_of(error, "unchecked")]
            yield from examined("queues", "that the code does not name", unchecked)
    on_sqs = []
    for name, queue in targets:
        connection = connections.get(name)
        faults = chain(queue_faults(connection, queue), fifo_throughput_faults(connection, queue))
        yield from examined("queue", full_name(queue), faults)
        if isinstance(connection, SqsConnection):
            on_sqs.append((connection, queue))
    store = stores.location().partition("://")[0]  # The rest of a URL may hold a password.
    fifo_queues = [queue for _, queue in targets if is_fifo(queue)]
    yield from examined("store", store, store_faults(fifo_queues))
    bucket = connections.get().bucket()
    if isinstance(bucket, S3Bucket):
        yield from examined("bucket", bucket.name, bucket_faults(bucket))
    yield from examine_functions(on_sqs)
