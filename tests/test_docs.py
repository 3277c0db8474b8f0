"""The docs' examples run, and the pages, commands, files and names that they mention exist."""

import inspect
import logging
import re
import sys
import types

import click
import pytest

from sqsjobs import events, testing
from sqsjobs.cli import cli
from sqsjobs.core.definition.options import Options
from sqsjobs.core.execute.saved_outcome import SavedOutcome
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.settings import Settings
from tests.support.site import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?:<!-- from: (\S+) -->\n+)?^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_examples_run(page, monkeypatch, request):
    """A page's examples run in order, as one module. Then the tests that they define are run."""
    module = types.ModuleType(f"docs_{page.stem.lower().replace('-', '_')}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.setattr(events, "_listeners", list(events._listeners))
    monkeypatch.setattr(logging.root, "handlers", list(logging.root.handlers))
    with testing.fake():
        for source, code in BLOCK.findall(page.read_text()):
            if source:  # This is an excerpt of a file that other tests run.
                assert code.strip() in (ROOT / source).read_text()
            else:
                exec(compile(code, str(page), "exec"), vars(module))
    for name, test in list(vars(module).items()):
        if name.startswith("test_"):
            wanted = inspect.signature(test).parameters
            with testing.mocked_aws() if "aws_jobs" in wanted else testing.fake() as jobs:
                test(*(jobs if "jobs" in n else request.getfixturevalue(n) for n in wanted))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@each_page
def test_commands_and_flags_exist(page):
    for line in re.findall(r"(?:^|`|\$ )sqsjobs ([a-z][^`\n#]*)", page.read_text(), re.MULTILINE):
        command, words = cli, line.partition(" -- ")[0].split()
        if f"\nsqsjobs {line}" in re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL):
            continue  # This is a sentence that begins with the project's name.
        while isinstance(command, click.Group) and words:
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
        flags = {flag for param in command.params for flag in param.opts}
        assert command.name == "dev" or set(re.findall(r"--[a-z-]+", " ".join(words))) <= flags, (
            line
        )


def test_the_files_that_the_architecture_page_names_exist():
    text = (ROOT / "docs/architecture.md").read_text()
    paths = re.findall(r"`([\w/]+(?:/|\.py))`", text)
    assert paths
    for path in paths:
        base = ROOT if path.startswith(("sqsjobs/", "tests/")) else ROOT / "sqsjobs"
        assert (base / path).exists(), path


def test_the_reference_lists_every_option_setting_and_message_key():
    text = (ROOT / "docs/reference.md").read_text()
    first_cells = " ".join(re.findall(r"^\| ([^|]*)", text, re.MULTILINE))
    variables = [f"SQSJOBS_{name.upper()}" for name in Settings._fields]
    names = [*Options._fields, *variables, *Envelope.model_fields, *SavedOutcome.model_fields]
    assert [name for name in names if f"`{name}`" not in first_cells] == []


def test_the_messages_in_the_reference_are_valid():
    text = (ROOT / "docs/reference.md").read_text()
    plain, ended = re.findall(r"^```json\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert Envelope.parse(plain).data == {"order_id": 42}
    assert SavedOutcome.of(Envelope.parse(ended)).outcome == "done"
