"""Making a page: reading what can be read, rendering it, and saying what an action did."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlencode

import anyio
import jinja2
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from sqsjobs import settings
from sqsjobs._util import clock, durations
from sqsjobs._util.logs import printable
from sqsjobs.connections.base import short_name
from sqsjobs.errors import SqsJobsError

T = TypeVar("T")

PATIENCE = 8  # seconds for one reading
_NOTICE = "sqsjobs-notice"


class Page:
    """A page shows what it could read, and says what it lacks."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self._lacks: dict[str, list[str]] = {}  # by the reason

    async def read(self, what: str, reading: Callable[..., T], *arguments: object) -> T | None:
        try:
            with anyio.fail_after(PATIENCE):
                return await anyio.to_thread.run_sync(reading, *arguments, abandon_on_cancel=True)
        except TimeoutError:
            reason = f"There was no answer in {PATIENCE} seconds."
        except SqsJobsError as error:
            reason = str(error)
        self._lacks.setdefault(reason, []).append(what)
        return None

    def render(self, name: str, status: int = 200, **values: Any) -> Response:
        request = self.request
        mood, _, notice = unquote(request.cookies.get(_NOTICE, "")).partition(":")
        html = _templates.get_template(f"{name}.html").render(
            link=lambda path, **query: link(request, path, **query),
            prefix=settings.current().prefix,
            lacks=self._lacks,
            notice=notice and {"good": mood == "good", "text": notice},
            **values,
        )
        response = HTMLResponse(printable(html), status)
        if notice:
            response.delete_cookie(_NOTICE, link(request, "/"))
        return response


def link(request: Request, path: str, /, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return quote(request.scope.get("root_path", "") + path) + (given and f"?{given}")


def report(request: Request, text: str, path: str, /, good: bool = True, **query: str) -> Response:
    """Go to that page, which will show the text once."""
    response = RedirectResponse(link(request, path, **query), 303)
    notice = f"{'good' if good else 'bad'}:{text}".encode(errors="replace")[:1000]
    where = link(request, "/")
    response.set_cookie(_NOTICE, quote(notice), 60, path=where, httponly=True, samesite="strict")
    return response


def problem(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return Page(request).render("problem", error.status_code, text=error.detail)
    status = 404 if isinstance(error, LookupError) else 503
    return Page(request).render("problem", status, text=str(error))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _number(value: float | None) -> str:
    if value is None:
        return "\N{EN DASH}"
    return f"{value:,.0f}" if value >= 10 else f"{round(value, 1):g}"


def _duration(seconds: float) -> str:
    return durations.show(float(f"{seconds:.2g}") if seconds < 1 else seconds)


def _moment(when: float | datetime) -> dict[str, str]:
    at = when.timestamp() if isinstance(when, datetime) else when
    gap = at - clock.now()
    unit = next((unit for unit in "dhm" if abs(gap) >= durations.UNITS[unit] * 1.5), "s")
    length = f"{round(abs(gap) / durations.UNITS[unit])}{unit}"
    return {
        "exact": f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S} UTC",
        "roughly": f"in {length}" if gap >= 1 else f"{length} ago",
    }


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("sqsjobs.dashboard"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "counted": counted,
    "number": _number,
    "duration": _duration,
    "moment": _moment,
    "short_name": short_name,
}
