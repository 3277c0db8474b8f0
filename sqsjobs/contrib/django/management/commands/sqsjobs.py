"""`manage.py sqsjobs ...`: the `sqsjobs` command, with this project loaded."""

import os
import sys
from argparse import REMAINDER, ArgumentParser
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from sqsjobs.cli import main


class Command(BaseCommand):
    help = "Run any sqsjobs command, such as work, status or failed list."
    requires_system_checks = ()

    def run_from_argv(self, argv: list[str]) -> None:
        djangos = ArgumentParser(add_help=False, allow_abbrev=False)  # already acted on
        djangos.add_argument("--settings")
        djangos.add_argument("--pythonpath")
        split = argv.index("--") if "--" in argv else len(argv)
        # A worker that reloads starts afresh from these two, without manage.py.
        sys.argv[1:] = djangos.parse_known_args(argv[2:split])[1] + argv[split:]
        os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
        main()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("args", nargs=REMAINDER)

    def handle(self, *arguments: str, **options: Any) -> None:
        """For `call_command`."""
        try:
            with (
                redirect_stdout(options.get("stdout") or sys.stdout),
                redirect_stderr(options.get("stderr") or sys.stderr),
            ):
                main(arguments)
        except SystemExit as end:
            if end.code:
                raise CommandError(f"sqsjobs exited with {end.code}.") from None
