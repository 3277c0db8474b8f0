"""A server that imports the slow libraries once, and then runs Python commands in forks of itself.

`tests.support.python` is its client. For each command the client sends four file descriptors: a
socket, and the command's standard input, output and error. The server forks the command, which
reads the request from that socket. The server answers there with two lines: the command's pid at
once, and its exit code when it has ended.

The server must start no thread, since a fork copies only one. It must import no app, no module
that acts on the environment as it is imported (`sqsjobs.aws_lambda`), and no library whose presence
changes what sqsjobs does (Django, OpenTelemetry's tracing SDK and Sentry). Each command then finds
those as a new interpreter would.
"""

import atexit
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import sys
import types
from contextlib import suppress

LIBRARIES = [
    "aiohttp",
    "aiohttp.web",
    "argparse",
    "click",
    "cronsim",
    "dotenv",
    "psutil",
    "psycopg",
    "redis",
    "rich.console",
    "rich.progress",
    "rich.table",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "sqlalchemy.orm",
    "sqsjobs.cli",
    "sqsjobs.connections.sqs",
    "sqsjobs.connections.sqs_async",
    "sqsjobs.core.job",
    "sqsjobs.current",
    "sqsjobs.failed",
    "sqsjobs.middleware",
    "sqsjobs.stores.dynamodb",
    "sqsjobs.worker.start",
    "sqsjobs.workflows",
]


def load_libraries():
    import boto3
    import pydantic

    from tests.support import boto_models, forked_job_processes

    for name in LIBRARIES:
        # `make chaos` and `make bench` must work without the optional libraries.
        with suppress(ModuleNotFoundError):
            importlib.import_module(name)

    # pydantic and botocore load most of themselves only when they are first used.
    pydantic.create_model("Example", number=(int, ...))
    boto_models.share_between_sessions()
    forked_job_processes.install()
    session = boto3.Session("test", "test", region_name="us-east-1")
    for service in ("sqs", "dynamodb", "s3"):
        session.client(service, endpoint_url="http://127.0.0.1:9")

    # A command must find `tests` through its own PYTHONPATH, or not at all.
    for name in list(sys.modules):
        if name.partition(".")[0] == "tests":
            del sys.modules[name]
    # A collection in a fork would write to every object, and so copy all of the memory.
    gc.freeze()


def serve(client):
    """Fork for each request until the client goes away. Returns only in a command's process."""
    channels = {}  # By the command's pid.

    def report_ended_commands():
        for pid in list(channels):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with channels.pop(pid) as channel, suppress(ConnectionError):
                    channel.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))

    # Ctrl-C at the terminal is for the tests, which then need the server to end their commands.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The handler does nothing, but the signal then makes `child_ended` readable.
    signal.signal(signal.SIGCHLD, lambda *_: None)
    child_ended, wake_up = socket.socketpair()
    wake_up.setblocking(False)
    signal.set_wakeup_fd(wake_up.fileno())
    while True:
        readable, _, _ = select.select([client, child_ended], [], [])
        if child_ended in readable:
            child_ended.recv(4096)
            report_ended_commands()
            continue
        message, descriptors, _, _ = socket.recv_fds(client, 1, 4)
        if not message:
            os._exit(0)
        channel = socket.socket(fileno=descriptors[0])
        pid = os.fork()
        if pid == 0:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for inherited in (client, child_ended, wake_up, *channels.values()):
                inherited.close()
            return take_request(channel, descriptors[1:])
        channels[pid] = channel
        channel.sendall(b"%d\n" % pid)
        for descriptor in descriptors[1:]:
            os.close(descriptor)


def take_request(channel, streams):
    """Make these this process's standard streams, and return the request."""
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    with channel, channel.makefile() as lines:
        return json.loads(lines.readline())


def run_command(arguments, environment, folder):
    """Do what `python` does with `-m MODULE ...`, `-c CODE ...` or `SCRIPT ...`."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.set_threshold(20_000)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.stdout.reconfigure(line_buffering=sys.stdout.isatty())
    python_path = environment.get("PYTHONPATH", "").split(os.pathsep)
    sys.path[1:1] = [os.path.abspath(entry) for entry in python_path if entry]
    sys.path_importer_cache.clear()

    if arguments[0] == "-m":
        sys.path[0] = os.getcwd()
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    elif arguments[0] == "-c":
        sys.path[0] = ""
        sys.argv = ["-c", *arguments[2:]]
        main = types.ModuleType("__main__")
        sys.modules["__main__"] = main
        exec(arguments[1], vars(main))
    else:
        sys.path[0] = os.path.dirname(os.path.realpath(arguments[0]))
        sys.argv = arguments
        runpy.run_path(os.path.abspath(arguments[0]), run_name="__main__")


def main():
    exit_code = None

    # Python's last step, taking every module apart, would cost as much as a short command. Being
    # registered first, this runs after the command's threads and its own exit handlers have ended.
    @atexit.register
    def skip_module_teardown():
        if isinstance(exit_code, int):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(exit_code)

    if sys.argv[2] == "with-libraries":
        load_libraries()
    else:
        importlib.import_module("asyncio")
    request = serve(socket.socket(fileno=int(sys.argv[1])))
    try:
        run_command(**request)
        exit_code = 0
    except SystemExit as stop:
        exit_code = stop.code or 0
        raise


if __name__ == "__main__":
    main()
