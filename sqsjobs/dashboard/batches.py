"""The newest batches, or the one that a failed job belongs to."""

from starlette.requests import Request
from starlette.responses import Response

from sqsjobs.dashboard.pages import Page, report
from sqsjobs.workflows import Batch, BatchStatus

NEWEST = 20


async def show(request: Request) -> Response:
    page, id = Page(request), request.query_params.get("id", "").strip()

    def read() -> list[BatchStatus]:
        return [Batch.get(id).status()] if id else Batch.recent(NEWEST)

    found = await page.read("that batch" if id else "the batches", read)
    return page.render("batches", batches=found, id=id, newest=NEWEST)


def cancel(request: Request) -> Response:
    batch = Batch.get(request.query_params.get("id", ""))
    batch.cancel()
    if not batch.cancelled:
        return report(request, "The batch has already finished.", "/batches", good=False)
    return report(request, "Its jobs that have not started will be skipped.", "/batches")
