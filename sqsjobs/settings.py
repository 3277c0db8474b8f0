"""The settings, and the order in which their sources count.

The command line comes first, then `configure(...)`, the environment, `.env` and the defaults. A
running `sqsjobs dev` supplies some settings too; see `_with_dev_server`.

Every process of an app must end up with the same settings, though some need them before they
import the app and others only afterwards, and the app may set variables at any point of its import.
So the environment is compared with what was last read during every import and after it. At other
times `current` returns what it has, because it is called several times for each job.
"""

import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict, Unpack

from sqsjobs import dev_server
from sqsjobs._util import process_cache
from sqsjobs._util.queue_reference import queue_reference
from sqsjobs.dev_server import DevServer
from sqsjobs.errors import ConfigurationError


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
    dev: bool | None = None  # Whether to use `sqsjobs dev`. None means "if it is running".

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
    dev: bool | None


class CommandLine(TypedDict, total=False):
    """What the command line has set. It is plain JSON, so a child process can be given it."""

    app: str  # The value of `--app`.
    connection: str  # The CONNECTION of `sqsjobs work`.


class _Sources(NamedTuple):
    """What the settings are made from, apart from code and the command line."""

    environment: dict[str, str]
    dotenv: dict[str, str]
    running_dev: DevServer | None
    is_aws_faked: bool


class _Resolved(NamedTuple):
    sources: _Sources
    settings: Settings
    default_connection: str
    wants_dev: bool  # Whether AWS calls are meant for `sqsjobs dev`, running or not.


_configured: dict[str, Any] = {}
_command_line: CommandLine = {}
_resolved: _Resolved | None = None
# How many modules were loaded when the environment was last compared. None has it compared again.
_module_count: int | None = None


def configure(**changes: Unpack[Changes]) -> None:
    """Set settings from code, and have the environment and `.env` read again.

    Args:
        **changes: Settings by their lower-case names. `None` takes one back.

    Raises:
        ConfigurationError: There is no such setting, or its value is not valid.

    Example:
        sqsjobs.configure(prefix="shop-", queue="orders")
    """
    global _resolved
    for name, value in changes.items():
        if name not in Settings._fields:
            known = ", ".join(Settings._fields)
            raise ConfigurationError(f"There is no setting {name!r}. The settings are {known}.")
        if value is None:
            _configured.pop(name, None)
        else:
            _configured[name] = read(name, value)
    _resolved = None
    _forget_caches()


def configured() -> dict[str, Any]:
    """Return what `configure` has set so far."""
    return dict(_configured)


def set_command_line(given: CommandLine) -> None:
    """Replace what the command line has set. It outranks `configure`, even a later call.

    Args:
        given: The options as they were typed, or what `command_line` returned in a parent process.
    """
    global _command_line
    _command_line = given.copy()
    configure()


def command_line() -> CommandLine:
    """Return what the command line has set, and nothing that the app has."""
    return _command_line.copy()


def current() -> Settings:
    """Return the settings.

    Raises:
        ConfigurationError: A variable is misspelt, or its value is not valid.
    """
    return _up_to_date().settings


def default_connection() -> str:
    """Return the connection of jobs that name none, which is the same in all the app's processes.

    It differs from `current().connection` only under `sqsjobs work CONNECTION`.
    """
    return _up_to_date().default_connection


def dev_server_in_use() -> DevServer | None:
    """Return the running `sqsjobs dev` that these settings point to, if they do."""
    resolved = _up_to_date()
    return resolved.sources.running_dev if resolved.wants_dev else None


def wants_dev_server() -> bool:
    """Return whether AWS calls are meant for `sqsjobs dev`, even if none is running."""
    return _up_to_date().wants_dev


def _up_to_date() -> _Resolved:
    global _resolved, _module_count
    resolved = _resolved
    module_count = len(sys.modules)
    if resolved is not None and _module_count == module_count:
        return resolved

    sources = _read_sources(resolved.sources if resolved else None)
    if resolved is None or sources != resolved.sources:
        is_change = resolved is not None
        resolved = _resolve(sources)
        _resolved = resolved
        if is_change:
            _forget_caches()

    # Where `dev` may be used, a test can put a mock or an endpoint in its place at any moment.
    may_use_dev = resolved.settings.dev or (sources.running_dev and resolved.settings.dev is None)
    _module_count = None if may_use_dev or _is_importing() else module_count
    return resolved


def _read_sources(earlier: _Sources | None) -> _Sources:
    environment = {
        name: value
        for name, value in os.environ.copy().items()
        if name.upper().startswith(("SQSJOBS_", "AWS_"))
    }
    is_aws_faked = dev_server.is_aws_faked()
    if earlier is not None:
        # The rest depends on the working directory, which a job may have changed since.
        return earlier._replace(environment=environment, is_aws_faked=is_aws_faked)
    return _Sources(environment, _dotenv(".env"), dev_server.find(), is_aws_faked)


def _resolve(sources: _Sources) -> _Resolved:
    environment = _from_variables(sources.environment)
    values = _read_all(sources.dotenv | environment) | _configured

    if sources.is_aws_faked or _has_own_endpoint(sources):
        wants_dev = False
    elif "dev" in values:
        wants_dev = values["dev"]
    else:
        wants_dev = sources.running_dev is not None
    if wants_dev and sources.running_dev is not None:
        values = _with_dev_server(sources.running_dev, sources.dotenv, environment)

    of_the_app = Settings(**values)
    settings = of_the_app._replace(**_read_all(_command_line))
    return _Resolved(sources, settings, of_the_app.connection, wants_dev)


def _has_own_endpoint(sources: _Sources) -> bool:
    """An endpoint in `.env` does not count, since `dev` overrides that for its own worker too."""
    ours = _read_all(_from_variables(sources.environment)) | _configured
    return bool(
        ours.get("endpoint_url")
        or sources.environment.get("AWS_ENDPOINT_URL")
        or sources.environment.get("AWS_ENDPOINT_URL_SQS")
    )


def _with_dev_server(
    server: DevServer, dotenv: dict[str, str], environment: dict[str, str]
) -> dict[str, Any]:
    """Return the values with which this process's jobs reach the server's worker."""
    own_connection = (_read_all(environment) | _configured).get("connection", "sqs")
    if own_connection.lower() != "sqs":
        # Its jobs are for another worker, so only the calls that would go to AWS are changed.
        values = _read_all(dotenv | environment)
    else:
        dotenv = dotenv or _dotenv(os.path.join(server.folder, ".env"))
        of_the_server = _from_variables(server.variables)
        values = _read_all(dotenv | of_the_server | environment)
        # The server has only the queues, table and bucket that it created, under its own names.
        for name in ("prefix", "store", "bucket"):
            if name in of_the_server:
                values[name] = read(name, of_the_server[name])
    return values | _configured | {"endpoint_url": server.url}


def _is_importing() -> bool:
    """Return whether the caller was reached from the top level of a module being imported."""
    frame = inspect.currentframe()
    while frame is not None:
        is_script = frame.f_globals.get("__name__") in ("__main__", "__mp_main__")
        if frame.f_code.co_name == "<module>" and not is_script:
            return True
        frame = frame.f_back
    return False


def _forget_caches() -> None:
    for cache in process_cache.from_settings:
        cache.forget()


def is_passed_over(module: str) -> bool:
    """Whether a module of this name, inside a package of the app, is left unimported."""
    return module in ("__main__", "conftest", "tests") or module.startswith("test_")


def _dotenv(path: str) -> dict[str, str]:
    if not os.path.isfile(path):
        return {}
    from dotenv import dotenv_values

    try:
        return _from_variables(dotenv_values(path, encoding="utf-8-sig"))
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


def _read_all(texts: Mapping[str, Any]) -> dict[str, Any]:
    return {name: read(name, text) for name, text in texts.items()}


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
    "dev": _flag,
    "prefix": _matching(r"[a-z0-9_-]*", "may hold only letters, digits, - and _"),
    "bucket": _matching(r"[a-z0-9.-]*", "must be a bucket's name, without s3:// or a path"),
    "endpoint_url": _matching(r"(https?://\S+)?", "must be a URL like http://localhost:4566"),
}
