"""Everything that the docs tell users to call has a docstring that explains each argument."""

import inspect
import re
from importlib import import_module

import pytest

from sqsjobs import aws_lambda, errors, events, settings, testing
from sqsjobs.connections.base import Connection
from sqsjobs.contrib.sqlalchemy import outbox_table, share_sessions, unwatch, watch
from sqsjobs.testing.fakes import Dispatch

NOT_ARGUMENTS = ("self", "cls", "_")
PACKAGES_WITH_ALL = [
    "sqsjobs",
    "sqsjobs.dashboard",
    "sqsjobs.failed",
    "sqsjobs.middleware",
    "sqsjobs.scheduler",
    "sqsjobs.workflows",
]


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("sqsjobs.")


def public_api():
    """Return the public functions and classes, by their full names."""
    found = [aws_lambda.handler, events.on, events.off, Connection, Dispatch]
    found += [outbox_table, share_sessions, unwatch, watch]
    found += [getattr(testing, name) for name in dir(testing)]
    for module in (errors, events):
        found += [member for _, member in inspect.getmembers(module, inspect.isclass)]
    for module in map(import_module, PACKAGES_WITH_ALL):
        found += [getattr(module, name) for name in module.__all__]
    # A type alias such as `Ref` cannot have a docstring of its own.
    definitions = [each for each in found if inspect.isclass(each) or inspect.isfunction(each)]
    return {f"{each.__module__}.{each.__name__}": each for each in definitions if is_ours(each)}


def undocumented_arguments(label, function, docstring):
    names = [name for name in inspect.signature(function).parameters if name not in NOT_ARGUMENTS]
    arguments_section = docstring.partition("Args:")[2]
    documented = re.findall(r"^\s+\*{0,2}(\w+):", arguments_section, re.MULTILINE)
    return [f"{label} does not document {name}" for name in names if name not in documented]


def function_problems(label, function):
    docstring = inspect.getdoc(function)
    if not docstring:
        return [f"{label} has no docstring"]
    return undocumented_arguments(label, function, docstring)


def class_problems(cls):
    problems = []
    docstring = cls.__doc__ or ""
    # A dataclass or a named tuple that has no docstring is given its signature as one.
    if not docstring or docstring.startswith(f"{cls.__name__}("):
        problems.append(f"{cls.__name__} has no docstring")

    constructor = vars(cls).get("__init__")
    is_generated = hasattr(cls, "__dataclass_fields__")
    if is_ours(constructor) and not is_generated:
        both = f"{docstring}\n{constructor.__doc__ or ''}"
        problems += undocumented_arguments(cls.__name__, constructor, both)

    for name in dir(cls):
        if name.startswith("_"):
            continue
        member = inspect.getattr_static(cls, name)
        if isinstance(member, property):
            function = member.fget
        else:
            function = getattr(member, "__func__", member)
        if inspect.isfunction(function) and is_ours(function):
            problems += function_problems(f"{cls.__name__}.{name}", function)
    return problems


def problems_of(thing):
    if inspect.isclass(thing):
        return class_problems(thing)
    return function_problems(thing.__name__, thing)


API = public_api()


@pytest.mark.parametrize("name", API)
def test_a_public_name_is_documented(name):
    problems = problems_of(API[name])
    assert not problems, "\n".join(problems)


def test_the_check_notices_what_is_missing():
    class Mailer:
        def send(self, to, subject):
            """Send a mail with this subject.

            Args:
                to: The address.
            """

        def close(self):
            pass

    Mailer.send.__module__ = Mailer.close.__module__ = "sqsjobs.example"
    assert problems_of(Mailer) == [
        "Mailer has no docstring",
        "Mailer.close has no docstring",
        "Mailer.send does not document subject",
    ]


def test_configure_documents_every_setting():
    for name in settings.Settings._fields:
        assert f" {name}: " in settings.configure.__doc__
