"""`sqsjobs make`."""

import keyword
import re
from pathlib import Path

import click

from sqsjobs import settings
from sqsjobs.cli.options import chosen_app
from sqsjobs.cli.output import say

TEMPLATE = """\
class {name}(Job):
    # The fields are the payload, as in `order_id: int`.

    tries = 3

    {define} handle(self) -> None:
        print("{name} ran")
"""
IMPORT = "from sqsjobs import Job\n"


@click.command()
@click.argument("name")
@click.option("--async", "is_async", is_flag=True, help="Write `async def handle`.")
@click.option("--app", metavar="MODULE", help="Where to put it. [default: SQSJOBS_APP, or jobs]")
def make(name: str, is_async: bool, app: str | None) -> None:
    """Write a new job class: in a file of its own if the app is a package, else at its end."""
    name = "".join(word[:1].upper() + word[1:] for word in re.split(r"[\s_-]+", name.strip()))
    if not name.isidentifier() or keyword.iskeyword(name) or name == "Job":
        raise click.UsageError(f"{name!r} cannot name a class. Try something like SendInvoice.")
    app_modules = settings.current().app
    given_modules = settings.read("app", chosen_app(app) or "")
    module = (given_modules or app_modules or ["jobs"])[0]
    path = _file_for(module, name)
    before = path.read_text(encoding="utf-8") if path.exists() else ""
    if re.search(rf"^class {name}\b", before, re.MULTILINE):
        raise click.ClickException(f"{path} already has a class {name}. Choose another name.")
    has_import = re.search(r"^from sqsjobs import (\([^)]*|.*)\bJob\b", before, re.MULTILINE)
    addition = "\n\n" if before else ""
    if not has_import:
        addition += f"{IMPORT}\n\n"
    addition += TEMPLATE.format(name=name, define="async def" if is_async else "def")
    with path.open("a", encoding="utf-8") as file:
        file.write(addition)
    say(f"Wrote {name} in {path}.")
    if not any(f"{module}.".startswith(f"{known}.") for known in app_modules):
        wanted = ",".join([*app_modules, module])
        say(f"Put SQSJOBS_APP={wanted} in .env, and try it with: sqsjobs dev")


def _file_for(module: str, name: str) -> Path:
    """Return the file to write the class in. A missing module is created as a package."""
    parts = module.split(".")
    if not all(map(str.isidentifier, parts)):
        raise click.UsageError(f"{module!r} is not a module's name. Try --app myapp.jobs.")
    package = Path("src", *parts) if Path("src", parts[0]).exists() else Path(*parts)
    if package.with_suffix(".py").exists():
        return package.with_suffix(".py")
    package.mkdir(parents=True, exist_ok=True)
    (package / "__init__.py").touch()
    return package / f"{_module_for(name)}.py"


def _module_for(name: str) -> str:
    """Return the class's name in snake case, changed if a module of that name would not load."""
    module = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", name).lower()
    is_taken = keyword.iskeyword(module) or settings.is_passed_over(module)
    return f"job_{module}" if is_taken else module
