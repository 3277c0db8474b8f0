"""Naming a server by its URL, in a way that is safe to store and to log."""

import os
import re

# These query parameters say where the data is. Any other might be a secret.
_PLACE_PARAMETERS = ("host=", "port=", "dbname=", "db=")


def without_secrets(url: str) -> str:
    """Return a URL without its user, password, driver and options.

    Example:
        `postgresql+psycopg://app:secret@db/shop?sslmode=require` gives `postgresql://db/shop`.
    """
    scheme, _, rest = url.partition("://")
    scheme = scheme.lower().partition("+")[0]
    if scheme == "sqlite":
        path = rest.removeprefix("/").partition("?")[0]
        return f"sqlite:///{os.path.abspath(path)}"
    if scheme == "postgres":
        scheme = "postgresql"
    # A password in the query goes first, because it may hold an @ of its own.
    rest = re.sub(r"(?<=[?&])\w*password=[^&]*", "", rest)
    place, _, query = rest.rpartition("@")[2].partition("?")
    kept = "&".join(part for part in query.split("&") if part.startswith(_PLACE_PARAMETERS))
    return f"{scheme}://{place.rstrip('/')}" + (f"?{kept}" if kept else "")
