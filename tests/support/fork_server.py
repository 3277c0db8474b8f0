"""A server that imports the slow libraries once, and then runs Python commands in forks of itself.

`tests.support.python` is its client. For each command the client sends four file descriptors: a
socket, and the command's standard input, output and error. The server forks a parent process,
which reads the request from that socket and forks the command. The parent answers with two lines:
the command's pid at once, and its exit code when it has ended.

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
    # Ctrl-C at the terminal is for the tests, which then need the server to end their commands.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        message, descriptors, _, _ = socket.recv_fds(client, 1, 4)
        if not message:
            os._exit(0)
        if os.fork() == 0:
            client.close()
            return fork_command(descriptors[0], descriptors[1:])
        for descriptor in descriptors:
            os.close(descriptor)
        collect_ended_parents()


def collect_ended_parents():
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def fork_command(channel_descriptor, streams):
    """Return the request in a new process that has these streams. This one reports its end."""
    with socket.socket(fileno=channel_descriptor) as channel:
        with channel.makefile() as lines:
            request = json.loads(lines.readline())
        pid = os.fork()
        for number, descriptor in enumerate(streams):
            if pid == 0:
                os.dup2(descriptor, number)
            os.close(descriptor)
        if pid == 0:
            return request
        try:
            channel.sendall(b"%d\n" % pid)
            _, status = os.waitpid(pid, 0)
            channel.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))
        finally:
            os._exit(0)


def run_command(arguments, environment, folder):
    """Do what `python` does with `-m MODULE ...`, `-c CODE ...` or `SCRIPT ...`."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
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

    load_libraries()
    request = serve(socket.socket(fileno=int(sys.argv[1])))
    try:
        run_command(**request)
        exit_code = 0
    except SystemExit as stop:
        exit_code = stop.code or 0
        raise


if __name__ == "__main__":
    main()
