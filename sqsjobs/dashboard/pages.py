"""What all pages share: reading with a time limit, rendering, links, notices and formatting."""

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

READ_TIMEOUT_S = 8
NOTICE_MAX_BYTES = 1000
NOTICE_LIFETIME_S = 60
_NOTICE_COOKIE = "sqsjobs-notice"


class Page:
    """One page being built. It shows what could be read, and says what could not."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self._not_shown: dict[str, list[str]] = {}  # What could not be read, by the reason.

    async def read(self, what: str, function: Callable[..., T], *arguments: object) -> T | None:
        """Call a blocking function in a thread. Return None if it fails or takes too long.

        Args:
            what: What is being read. If it cannot be, the page says "Not shown:" and these words.
            function: Does the reading.
            arguments: The function's arguments.
        """
        try:
            with anyio.fail_after(READ_TIMEOUT_S):
                return await anyio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True)
        except TimeoutError:
            reason = f"There was no answer in {READ_TIMEOUT_S} seconds."
        except SqsJobsError as error:
            reason = str(error)
        self._not_shown.setdefault(reason, []).append(what)
        return None

    def render(self, name: str, status: int = 200, **values: Any) -> Response:
        """Render the named template, with any notice that an action left for this visitor."""
        request = self.request
        kind, _, notice = unquote(request.cookies.get(_NOTICE_COOKIE, "")).partition(":")
        html = _templates.get_template(f"{name}.html").render(
            link=lambda path, **query: link(request, path, **query),
            prefix=settings.current().prefix,
            not_shown=self._not_shown,
            notice=notice and {"good": kind == "good", "text": notice},
            **values,
        )
        response = HTMLResponse(printable(html), status)
        if notice:
            response.delete_cookie(_NOTICE_COOKIE, link(request, "/"))
        return response


def link(request: Request, path: str, /, **query: object) -> str:
    """Return a page's address under the path at which the app is mounted. Skip empty values."""
    given = urlencode({name: value for name, value in query.items() if value})
    return quote(request.scope.get("root_path", "") + path) + (given and f"?{given}")


def redirect_with_notice(
    request: Request, text: str, path: str, /, good: bool = True, **query: str
) -> Response:
    """Redirect to a page, which will show the text once as a notice of success or failure."""
    response = RedirectResponse(link(request, path, **query), 303)
    notice = f"{'good' if good else 'bad'}:{text}".encode(errors="replace")[:NOTICE_MAX_BYTES]
    response.set_cookie(
        _NOTICE_COOKIE,
        quote(notice),
        max_age=NOTICE_LIFETIME_S,
        path=link(request, "/"),
        httponly=True,
        samesite="strict",
    )
    return response


def error_page(request: Request, error: Exception) -> Response:
    """Render the page for an error that a route raised."""
    if isinstance(error, HTTPException):
        return Page(request).render("problem", error.status_code, text=error.detail)
    status = 404 if isinstance(error, LookupError) else 503
    return Page(request).render("problem", status, text=str(error))


def counted(count: int, noun: str) -> str:
    """Return a number with its noun, like `1 job` or `2,000 jobs`."""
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
