"""`dispatch_many`: one window of jobs is sent in the background while the next is prepared."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, NamedTuple, TypeVar, Unpack

from sqsjobs.core.definition.base import JobBase
from sqsjobs.core.dispatch import bulk_sender, send, transactions
from sqsjobs.core.dispatch.bulk_sender import BulkSender, Result
from sqsjobs.core.dispatch.prepare import prepare
from sqsjobs.core.dispatch.prepared import PreparedJob, Routing
from sqsjobs.errors import DispatchError, SqsJobsError

Item = TypeVar("Item")

MAX_REFUSALS = 1000  # After this many, no more jobs are read from the input.


class BulkReceipt(NamedTuple):
    """What `dispatch_many` returns: how many jobs ended with each status of `Receipt`.

    Example:
        counts = dispatch_many(SendInvoice(order_id=id) for id in ids)
        print(counts.queued, counts.deferred, counts.duplicate)
    """

    queued: int = 0
    deferred: int = 0
    duplicate: int = 0


def dispatch_many(jobs: Iterable[JobBase], **routing: Unpack[Routing]) -> BulkReceipt:
    """Queue many jobs, ten to a request and several requests at once.

    Args:
        jobs: The jobs. Only about 2,000 are read ahead, so a generator may be of any length.
        **routing: As for `Job.dispatch`, but without `deduplication_id`. It applies to every job.

    Returns:
        How many were queued, deferred until a commit, and dropped as duplicates.

    Raises:
        DispatchError: Some jobs were not queued. It says which, and why.
        TypeError: An item is not a job, or an argument is unknown.

    Example:
        dispatch_many((SendInvoice(order_id=id) for id in ids), queue="mail")
    """
    if routing.get("deduplication_id"):
        raise TypeError("dispatch_many() takes no deduplication_id: it would keep only one job.")
    return dispatch_each(jobs, lambda job: prepare(job, routing))


def dispatch_each(
    items: Iterable[Item], prepare_item: Callable[[Item], PreparedJob]
) -> BulkReceipt:
    """Do as `dispatch_many` for any items. The `jobs` of a DispatchError are then those items."""
    unread = iter(items)
    dispatch = _BulkDispatch(prepare_item)
    try:
        dispatch.run(unread)
    except Exception as error:
        if dispatch.refused:  # The generator's own error must not hide these.
            raise dispatch.error(unread=iter(())) from error
        raise
    if not dispatch.refused:
        return BulkReceipt(**dispatch.counts)
    if isinstance(items, Collection):
        first_error = dispatch.refused[0][1]
        dispatch.refused += [(item, first_error) for item in unread]
    raise dispatch.error(unread)


class _BulkDispatch(Generic[Item]):
    def __init__(self, prepare_item: Callable[[Item], PreparedJob]) -> None:
        self.counts: Counter[str] = Counter()
        self.refused: list[tuple[Item, Exception]] = []
        self._prepare_item = prepare_item
        self._has_stopped = False
        self._window_in_flight: list[tuple[Item, PreparedJob]] = []
        self._results_in_flight: Future[list[Result]] | None = None

    def run(self, items: Iterator[Item]) -> None:
        with BulkSender() as sender, ThreadPoolExecutor(1, "sqsjobs-window") as background:
            try:
                for window in bulk_sender.windows(self._to_send(items), lambda pair: pair[1]):
                    self._collect_results()
                    if sender.has_given_up or len(self.refused) >= MAX_REFUSALS:
                        self._has_stopped = True
                    jobs = [prepared for _, prepared in window]
                    self._window_in_flight = window
                    self._results_in_flight = background.submit(sender.send_window, jobs)
            finally:
                self._collect_results()

    def error(self, unread: Iterator[Any]) -> DispatchError:
        first_item, first_error = self.refused[0]
        first_job = first_item.job if isinstance(first_item, PreparedJob) else first_item
        attributes = ".jobs and .unread" if self._has_stopped else ".jobs"
        return DispatchError(
            f"{len(self.refused)} job(s) were not queued (see this error's {attributes}); "
            f"{self.counts['queued']} were. "
            f"The first is a {type(first_job).__name__}: {first_error}",
            jobs=[item for item, _ in self.refused],
            errors=[error for _, error in self.refused],
            unread=unread,
        )

    def _to_send(self, items: Iterator[Item]) -> Iterator[tuple[Item, PreparedJob]]:
        """Prepare each item, and yield those that are to be sent in bulk."""
        for item in items:
            try:
                prepared = self._prepare_item(item)
                if transactions.defer(prepared):
                    self.counts["deferred"] += 1
                elif prepared.connection.shared:
                    yield item, prepared
                else:  # The `sync` connection must run jobs in order, on the caller's thread.
                    self.counts[send.send_now(prepared)] += 1
            except SqsJobsError as error:
                # This job's FIFO group may not be known, so no later job can safely be sent.
                self.refused.append((item, error))
                self._has_stopped = True
            if self._has_stopped:
                return

    def _collect_results(self) -> None:
        if not self._results_in_flight:
            return
        in_flight, self._results_in_flight = self._results_in_flight, None
        results = in_flight.result()
        for (item, _), result in zip(self._window_in_flight, results, strict=True):
            if isinstance(result, Exception):
                self.refused.append((item, result))
            else:
                self.counts[result] += 1
        bulk_sender.announce([prepared for _, prepared in self._window_in_flight], results)
