"""`manage.py sqsjobs ...`: the `sqsjobs` command, with this project loaded."""

import sys
from argparse import REMAINDER, ArgumentParser
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from sqsjobs.cli import main


class Command(BaseCommand):
    """Passes its arguments on to the `sqsjobs` command."""

    help = "Run any sqsjobs command, such as work, status or failed list."
    requires_system_checks = ()

    def run_from_argv(self, argv: list[str]) -> None:
        """Run from the command line. Django's parser is skipped, as it would reject our flags."""
        # Django has already acted on these two flags, so they are taken out.
        django_flags = ArgumentParser(add_help=False, allow_abbrev=False)
        django_flags.add_argument("--settings")
        django_flags.add_argument("--pythonpath")
        end_of_flags = argv.index("--") if "--" in argv else len(argv)
        _, our_arguments = django_flags.parse_known_args(argv[2:end_of_flags])
        # `work --reload` starts each new worker with the arguments in `sys.argv`.
        sys.argv[1:] = our_arguments + argv[end_of_flags:]
        main()

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("args", nargs=REMAINDER)

    def handle(self, *arguments: str, **options: Any) -> None:
        """Run for `call_command`, which expects a CommandError and not an exit."""
        try:
            with (
                redirect_stdout(options.get("stdout") or sys.stdout),
                redirect_stderr(options.get("stderr") or sys.stderr),
            ):
                main(arguments)
        except SystemExit as end:
            if end.code:
                raise CommandError(f"sqsjobs exited with {end.code}.") from None
