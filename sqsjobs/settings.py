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
    """The settings in effect. docs/reference.md says what each one means.

    Get them from `current()`, and change them with `configure()`.
    """

    app: tuple[str, ...] = ()
    connection: str = "sqs"
    queue: str = "default"
    prefix: str = ""
    store: str = ""  # Empty means the DynamoDB table <prefix>sqsjobs, or the connection's server.
    bucket: str = ""
    keys: tuple[str, ...] = ()
    endpoint_url: str = ""
    partial_batch: bool = False
    outbox: bool = True
    emf: str = ""  # The CloudWatch namespace for metrics. Empty turns them off.
    dev: bool | None = None  # Whether to use `sqsjobs dev`. None means "if it is running".

    def __repr__(self) -> str:
        return "Settings(...)"  # The values are left out, since keys and URLs hold secrets.


class Changes(TypedDict, total=False):
    """The keyword arguments of `configure`."""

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


# For these settings an empty variable is a value. For the others it is the same as no variable.
_MAY_BE_EMPTY = ("prefix", "bucket", "keys", "endpoint_url", "emf")

_configured: dict[str, Any] = {}
_command_line: CommandLine = {}
_resolved: _Resolved | None = None
# How many modules were loaded when the environment was last compared. None has it compared again.
_module_count: int | None = None


def configure(**changes: Unpack[Changes]) -> None:
    """Set settings from code, and have the environment and `.env` read again.

    Args:
        **changes: Any of the settings below. `None` undoes an earlier call for that setting.
        app: The modules or packages that define jobs, as a list or separated by commas.
        connection: "sqs", "sync", "memory", "null", a database URL or a Redis URL.
        queue: The queue of jobs that name none.
        prefix: Text that goes before the name of each queue, and of the default store.
        store: A DynamoDB table, a database URL, a Redis URL or "none".
        bucket: The S3 bucket for payloads that are too large for a message.
        keys: The keys for encrypted jobs. The first one encrypts, and any of them decrypts.
        endpoint_url: Where the AWS calls of sqsjobs go, such as LocalStack.
        partial_batch: Whether the Lambda trigger has `ReportBatchItemFailures` turned on.
        outbox: Whether a job that waits for a commit is written to the outbox table.
        emf: The CloudWatch namespace in which to publish metrics.
        dev: True to insist on a running `sqsjobs dev`, or False to ignore it.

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
    process_cache.forget_configuration()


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
            process_cache.forget_configuration()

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
    return _Sources(environment, _read_dotenv(".env"), dev_server.find(), is_aws_faked)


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

    app_settings = Settings(**values)
    settings = app_settings._replace(**_read_all(_command_line))
    return _Resolved(sources, settings, app_settings.connection, wants_dev)


def _has_own_endpoint(sources: _Sources) -> bool:
    """Return whether the code or the environment sets an AWS endpoint.

    An endpoint in `.env` does not count, since `dev` overrides that for its own worker too.
    """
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
        dotenv = dotenv or _read_dotenv(os.path.join(server.folder, ".env"))
        server_values = _from_variables(server.variables)
        values = _read_all(dotenv | server_values | environment)
        # The server has only the queues, table and bucket that it created, under its own names.
        for name in ("prefix", "store", "bucket"):
            if name in server_values:
                values[name] = read(name, server_values[name])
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


def is_passed_over(module: str) -> bool:
    """Return whether a module of this name is left out when an app's package is imported."""
    return module in ("__main__", "conftest", "tests") or module.startswith("test_")


def _read_dotenv(path: str) -> dict[str, str]:
    if not os.path.isfile(path):
        return {}
    from dotenv import dotenv_values

    try:
        return _from_variables(dotenv_values(path, encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise ConfigurationError(f"Cannot read .env ({error}). Save it as UTF-8.") from None


def _from_variables(variables: Mapping[str, str | None]) -> dict[str, str]:
    """Return the text of each `SQSJOBS_` variable, by the name of its setting."""
    found = {}
    for variable, text in variables.items():
        first_word, _, name = variable.lower().partition("_")
        if first_word != "sqsjobs" or text is None:
            continue
        if name not in Settings._fields:
            _refuse_misspelling(variable, name)
        elif text.strip() or name in _MAY_BE_EMPTY:
            found[name] = text
    return found


def _refuse_misspelling(variable: str, name: str) -> None:
    # Only a name that is close to a setting's is refused. Others may be legitimate: Kubernetes sets
    # SQSJOBS_PORT and the like if there is a service named sqsjobs.
    from difflib import get_close_matches

    similar = get_close_matches(name, Settings._fields, n=1, cutoff=0.8)
    if similar:
        meant = f"SQSJOBS_{similar[0].upper()}"
        raise ConfigurationError(f"{variable} is no setting. Did you mean {meant}?")


def _read_all(texts: Mapping[str, Any]) -> dict[str, Any]:
    return {name: read(name, text) for name, text in texts.items()}


def read(name: str, value: Any) -> Any:
    """Check a value for the named setting, and convert it to the type that `Settings` holds.

    Raises:
        ConfigurationError: The value is not valid.
    """
    try:
        return _READERS[name](value)
    except (TypeError, ValueError) as error:
        problem = str(error).strip()
        raise ConfigurationError(f"The setting SQSJOBS_{name.upper()} {problem}.") from None


def _read_text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"must be text, not {type(value).__name__}")
    # Quotes are removed because `docker run --env-file` passes them on as part of the value.
    return value.strip().strip("\"'")


def _read_list(value: Any) -> tuple[str, ...]:
    parts = _read_text(value).split(",") if isinstance(value, str) else value
    texts = [_read_text(part) for part in parts]
    return tuple(text for text in texts if text)


def _read_module(text: str) -> str:
    """Return a module's name, given its name or its path.

    A `:name` at the end is dropped, since people are used to adding one for uvicorn and gunicorn.
    """
    place = text.partition(":")[0].removesuffix(".py")
    name = os.path.relpath(place).replace("/", ".") if "/" in place else place
    parts = name.removesuffix(".__init__").split(".")
    if not all(parts):
        raise ValueError(f"holds {text!r}; give it a module in this folder, like myapp.jobs")
    return ".".join(parts)


def _read_flag(value: Any) -> bool:
    word = _read_text(str(value)).lower()
    if word not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
        raise ValueError(f"is {word!r}; set it to true or false")
    return word in ("true", "1", "yes", "on")


def _pattern_reader(pattern: str, advice: str) -> Callable[[Any], str]:
    """Return a reader that refuses text, with this advice, unless it matches the pattern."""

    def read(value: Any) -> str:
        text = _read_text(value)
        if not re.fullmatch(pattern, text, re.IGNORECASE):
            raise ValueError(advice)
        return text

    return read


_READERS: dict[str, Callable[[Any], Any]] = {
    "app": lambda value: tuple(map(_read_module, _read_list(value))),
    "connection": _read_text,
    "queue": lambda value: queue_reference(_read_text(value), name=""),
    "store": _read_text,
    "emf": _read_text,
    "keys": _read_list,
    "partial_batch": _read_flag,
    "outbox": _read_flag,
    "dev": _read_flag,
    "prefix": _pattern_reader(r"[a-z0-9_-]*", "may hold only letters, digits, - and _"),
    "bucket": _pattern_reader(r"[a-z0-9.-]*", "must be a bucket's name, without s3:// or a path"),
    "endpoint_url": _pattern_reader(r"(https?://\S+)?", "must be a URL like http://localhost:4566"),
}
