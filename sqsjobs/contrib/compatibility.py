"""Checking at start-up that a library still has the undocumented attributes that we rely on.

Without this check, a release that renames one would fail in the middle of a commit, or would
silently stop calling a method that we have wrapped.
"""

from collections.abc import Iterable
from importlib.metadata import version
from operator import attrgetter

from sqsjobs.errors import ConfigurationError


def require_attributes(library: str, owner: object, names: Iterable[str]) -> None:
    """Check that an object has each of these attributes.

    Args:
        library: The name under which the library is installed.
        owner: One of its modules, classes or objects.
        names: The attributes. A name may have dots.

    Raises:
        ConfigurationError: One of them is missing.
    """
    for name in names:
        try:
            attrgetter(name)(owner)
        except AttributeError:
            raise unsupported_version(library, f"it has no `{name}`") from None


def unsupported_version(library: str, reason: str) -> ConfigurationError:
    """Return the error for an installed release of a library that we cannot work with."""
    return ConfigurationError(
        f"sqsjobs does not work with {library} {version(library)}, because {reason}. "
        f"Upgrade sqsjobs, or go back to the release of {library} that you had before."
    )
