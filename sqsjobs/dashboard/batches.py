"""The newest batches, or the one that a failed job belongs to."""

from starlette.requests import Request
from starlette.responses import Response

from sqsjobs.dashboard.pages import Page, redirect_with_notice
from sqsjobs.workflows import Batch, BatchStatus

NEWEST = 20


async def show(request: Request) -> Response:
    """Show the newest batches, or the one whose id is in the query."""
    page = Page(request)
    batch_id = request.query_params.get("id", "").strip()

    def read() -> list[BatchStatus]:
        return [Batch.get(batch_id).status()] if batch_id else Batch.recent(NEWEST)

    found = await page.read("that batch" if batch_id else "the batches", read)
    return page.render("batches", batches=found, id=batch_id, newest=NEWEST)


def cancel(request: Request) -> Response:
    """Cancel the batch whose id is in the query."""
    batch = Batch.get(request.query_params.get("id", ""))
    batch.cancel()
    if not batch.cancelled:
        return redirect_with_notice(
            request, "The batch has already finished.", "/batches", good=False
        )
    return redirect_with_notice(
        request, "Its jobs that have not started will be skipped.", "/batches"
    )
