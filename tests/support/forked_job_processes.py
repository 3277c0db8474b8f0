"""Have a worker under the fork server fork its first job processes, to save importing again.

A worker starts those before it imports the app, so a fork has nothing of the app either. Every
later job process is a new interpreter as always. So is every one in `make chaos`, in the tests of
packaging, and under `TEST_FRESH_PYTHON=1`.
"""

import atexit
import os
import sys

from sqsjobs.runner import child
from sqsjobs.runner.launch import ChildProcess
from sqsjobs.worker.launcher import Launcher


def install():
    create = Launcher.__init__

    def create_and_fork(launcher, count, *arguments, **options):
        create(launcher, 0, *arguments, **options)
        for _ in range(count):
            launcher._started_early.append(_fork(launcher))

    Launcher.__init__ = create_and_fork


def _fork(launcher):
    def serve(parent, lifeline):
        for sibling in launcher._started_early:
            sibling.socket.close()
            os.close(sibling._lifeline)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        child.serve(parent, lifeline)
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(0)

    process = ChildProcess.fork(serve)
    process.send(launcher._load_app)
    process.flush()
    return process
