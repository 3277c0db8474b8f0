"""The dashboard: an ASGI app whose pages are rendered on the server.

It calls the same functions as the command line. `app` lists the routes, `guard` checks every
request, `pages` has what all pages share, and `server` runs it locally. The rest are the pages.
"""

from sqsjobs.errors import ConfigurationError

try:
    from sqsjobs.dashboard.app import create_app
except ModuleNotFoundError as error:
    raise ConfigurationError(f"{error}. Install sqsjobs with its [dashboard] extra.") from None

__all__ = ["create_app"]
