"""The dashboard: an ASGI app, rendered on the server, over the functions that the CLI calls."""

from sqsjobs.errors import ConfigurationError

try:
    from sqsjobs.dashboard.app import create_app
except ModuleNotFoundError as error:
    raise ConfigurationError(f"{error}. Install sqsjobs with its [dashboard] extra.") from None

__all__ = ["create_app"]
