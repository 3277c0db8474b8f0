"""Settings: from `configure(...)`, else the environment, else `.env`, else the defaults."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict, Unpack

from sqsjobs import once
from sqsjobs.errors import ConfigurationError
from sqsjobs.options import queue_reference


class Settings(NamedTuple):
    app: tuple[str, ...] = ()
    connection: str = "sqs"
    queue: str = "default"
    prefix: str = ""
    store: str = ""  # empty: the DynamoDB table <prefix>sqsjobs, or the connection's own server
    bucket: str = ""
    keys: tuple[str, ...] = ()
    endpoint_url: str = ""
    partial_batch: bool = False
    outbox: bool = True
    emf: str = ""  # the CloudWatch namespace; empty is off

    def __repr__(self) -> str:
        return "Settings(...)"  # keys and URLs hold secrets


class Changes(TypedDict, total=False):
    app: str | Sequence[str] | None
    connection: str | None
    queue: str | None
    prefix: str | None
    store: str | None
    bucket: str | None
    keys: str | Sequence[str] | None
    endpoint_url: str | None
    partial_batch: bool | None
    outbox: bool | None
    emf: str | None


_configured: dict[str, Any] = {}
_current: Settings | None = None


def configure(**changes: Unpack[Changes]) -> None:
    """Set settings from code. `None` takes one back. The environment is read again too."""
    global _current
    for name, value in changes.items():
        if name not in Settings._fields:
            known = ", ".join(Settings._fields)
            raise ConfigurationError(f"There is no setting {name!r}. The settings are {known}.")
        if value is None:
            _configured.pop(name, None)
        else:
            _configured[name] = read(name, value)
    _current = None
    for cache in once.from_settings:
        cache.forget()


def configured() -> dict[str, Any]:
    """What `configure` has set so far."""
    return dict(_configured)


def current() -> Settings:
    global _current
    if _current is None:
        found = _from_variables(_dotenv()) | _from_variables(os.environ)
        values = {name: read(name, text) for name, text in found.items()}
        _current = Settings(**values | _configured)
    return _current


def is_passed_over(module: str) -> bool:
    """Whether a module of this name, inside a package of the app, is left unimported."""
    return module in ("__main__", "conftest", "tests") or module.startswith("test_")


def _dotenv() -> Mapping[str, str | None]:
    if not os.path.isfile(".env"):
        return {}
    from dotenv import dotenv_values

    try:
        return dotenv_values(".env", encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise ConfigurationError(f"Cannot read .env ({error}). Save it as UTF-8.") from None


def _from_variables(variables: Mapping[str, str | None]) -> dict[str, str]:
    found = {}
    for variable, text in variables.items():
        owner, _, name = variable.lower().partition("_")
        if owner != "sqsjobs" or text is None:
            continue
        if name not in Settings._fields:
            _refuse_misspelling(variable, name)
        elif text.strip() or name in ("prefix", "bucket", "keys", "endpoint_url", "emf"):
            found[name] = text
    return found


def _refuse_misspelling(variable: str, name: str) -> None:
    # Only near misses: Kubernetes sets SQSJOBS_PORT and the like for a service of that name.
    from difflib import get_close_matches

    for meant in get_close_matches(name, Settings._fields, n=1, cutoff=0.8):
        raise ConfigurationError(f"{variable} is no setting. Did you mean SQSJOBS_{meant.upper()}?")


def read(name: str, value: Any) -> Any:
    try:
        return _READERS[name](value)
    except (TypeError, ValueError) as error:
        problem = str(error).strip()
        raise ConfigurationError(f"The setting SQSJOBS_{name.upper()} {problem}.") from None


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"must be text, not {type(value).__name__}")
    return value.strip().strip("\"'")  # `docker run --env-file` leaves the quotes on


def _list(value: Any) -> tuple[str, ...]:
    parts = _text(value).split(",") if isinstance(value, str) else value
    return tuple(text for part in parts if (text := _text(part)))


def _module(text: str) -> str:
    """From its name or its path. Other tools want a `:name` after it, which is dropped."""
    place = text.partition(":")[0].removesuffix(".py")
    name = os.path.relpath(place).replace("/", ".") if "/" in place else place
    if not all(parts := name.removesuffix(".__init__").split(".")):
        raise ValueError(f"holds {text!r}; give it a module in this folder, like myapp.jobs")
    return ".".join(parts)


def _flag(value: Any) -> bool:
    word = _text(str(value)).lower()
    if word not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise ValueError(f"is {word!r}; set it to true or false")
    return word in ("true", "1", "yes", "on")


def _matching(pattern: str, advice: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if not re.fullmatch(pattern, text := _text(value), re.IGNORECASE):
            raise ValueError(advice)
        return text

    return read


_READERS: dict[str, Callable[[Any], Any]] = {
    "app": lambda value: tuple(map(_module, _list(value))),
    "connection": _text,
    "queue": lambda value: queue_reference(_text(value), name=""),
    "store": _text,
    "emf": _text,
    "keys": _list,
    "partial_batch": _flag,
    "outbox": _flag,
    "prefix": _matching(r"[a-z0-9_-]*", "may hold only letters, digits, - and _"),
    "bucket": _matching(r"[a-z0-9.-]*", "must be a bucket's name, without s3:// or a path"),
    "endpoint_url": _matching(r"(https?://\S+)?", "must be a URL like http://localhost:4566"),
}
