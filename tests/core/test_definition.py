import subprocess
import sys
from dataclasses import dataclass
from datetime import timedelta
from functools import wraps
from typing import ClassVar

import pytest
from pydantic import BaseModel, ValidationError

from sqsjobs import Job, dispatch_many
from sqsjobs.core.definition import registry
from sqsjobs.errors import ConfigurationError, DefinitionError


def define(body):
    source = f"class Bad(Job):\n    def handle(self): ...\n    {body}"
    exec(source, {"Job": Job, "ClassVar": ClassVar, "timedelta": timedelta, "__name__": "bad"})


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("tries: int = 3", "Write `tries = ...` with no type"),
        ("timeout: int", "or give the field another name"),
        ("queue: str", "is an option"),
        ("attempts: int = 0", "would hide Job.attempts"),
        ("dispatch: str", "would hide Job.dispatch"),
        ("release: str", "would hide Job.release"),
        ("trys = 3", "Did you mean tries?"),
        ("max_retries = 3", "Did you mean tries?"),
        ("TIMEOUT = 3", "Did you mean timeout?"),
        ("trys: ClassVar[int] = 3", "Did you mean tries?"),
        ("colour = 'red'", "A field needs a type"),
        ("tries = 0", "1 or more"),
        ("tries = '3'", "whole number"),
        ("tries = True", "whole number"),
        ("timeout = timedelta(hours=12)", "11 hours or less"),
        ("timeout = 0", "a longer time"),
        ("timeout = None", "seconds or a timedelta"),
        ("backoff = (1, -1)", "from 0 seconds"),
        ("backoff = '10s'", "seconds or a timedelta"),
        ("delay = float('nan')", "from 0 seconds"),
        ("fail_on = (ValueError(),)", "exception classes"),
        ("queue = 'two words'", "letters, digits"),
        ("unique_for = 5; debounce = 5", "set only one"),
        ("def handle(self, order_id): ...", "`def handle(self)`. Declare what"),
        ("async def handle(): ...", "`def handle(self)`"),
        ("def handle(self, *, mailer): ...", "`def handle(self)`"),
        ("def failed(self): ...", "`def failed(self, error)`"),
        ("middleware = []", "`def middleware(self)`"),
        ("unique_key = 'order'", "`def unique_key(self)`"),
        ("def __init__(self, order): self.order = order", "as fields"),
    ],
)
def test_a_mistake_is_refused_with_its_fix(body, advice, recwarn):
    with pytest.raises(DefinitionError) as error:
        define(body)
    assert advice in str(error.value)
    assert not recwarn.list


def test_other_ways_to_get_it_wrong():
    class Mixin(BaseModel):
        delay: int

    with pytest.raises(DefinitionError, match="delay is an option"):

        class Mixed(Mixin, Job): ...

    with pytest.raises(DefinitionError, match="in the class body"):

        class Keyword(Job, tries=3): ...

    with pytest.raises(DefinitionError, match="never run"):

        class Generator(Job):
            def handle(self):
                yield

    with pytest.raises(DefinitionError, match="Remove @dataclass"):

        @dataclass
        class Data(Job): ...

    class Misspelt(Job):
        def handel(self): ...

    with pytest.raises(DefinitionError, match="has no handle"):
        Misspelt().dispatch()


def test_fields_and_constants_that_only_resemble_options_are_welcome(jobs):
    class Fine(Job):
        entries: int = 3
        queued: bool = False
        LIMIT: ClassVar[int] = 5
        tries: ClassVar[int] = 2

        def handle(self): ...

    Fine.dispatch(entries=4)
    assert jobs.dispatched() == [Fine(entries=4)]
    with pytest.raises(ValidationError, match="entrys"):
        Fine.dispatch(entrys=4)
    with pytest.raises(TypeError, match="no option 'entries'"):
        Fine().dispatch(entries=4)


def test_methods_may_be_decorated_or_take_defaults(capsys):
    def inject(method):
        return wraps(method)(lambda *given: method(*given, mailer="smtp"))

    class Fine(Job):
        to: str

        def __init__(self, to):
            super().__init__(to=to)

        @inject
        def handle(self, mailer):
            print(self.to, "by", mailer)

        def failed(self, error=None, extra=1, *, loud=False): ...

    Fine("me").dispatch_sync()
    assert capsys.readouterr().out == "me by smtp\n"


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda cls: cls.dispatch(1), "as in Order(number=...).dispatch(delay=...)"),
        (lambda cls: cls(number=1).adispatch(60), "adispatch() takes names only"),
        (lambda cls: cls.dispatch(number=1, queue="a"), "Order(number=...).dispatch(queue=...)"),
        (lambda cls: dispatch_many([cls]), "got the class Order"),
        (lambda cls: dispatch_many(cls(number=1)), "Expected jobs"),
        (lambda cls: cls.delay(number=1), "with dispatch()"),
        (lambda cls: cls(number=1).delay(60), "with dispatch()"),
    ],
)
def test_a_misspelt_dispatch_is_put_right(jobs, call, advice):
    class Order(Job):
        number: int

        def handle(self): ...

    with pytest.raises(TypeError) as error:
        call(Order)
    assert advice in str(error.value) and not jobs.dispatches


def test_options_are_inherited_but_names_are_not():
    class Base(Job):
        job_name = "base"
        former_names = ("old",)
        tries = 4

        def handle(self): ...

    class Derived(Base): ...

    assert registry.options_of(Derived).tries == 4
    assert registry.find("base") is registry.find("old") is Base
    with pytest.raises(DefinitionError, match="both answer to the name 'old'"):

        class Rival(Base):
            job_name = "old"


@pytest.mark.parametrize("how", [["tasks.py"], ["-m", "tasks"]])
def test_a_script_names_its_jobs_as_the_worker_will_import_them(site, how):
    (site.folder / "tasks.py").write_text(
        "from sqsjobs import Job\n"
        "class Hello(Job):\n    def handle(self): print('hello from', __name__)\n"
        "if __name__ == '__main__': Hello().dispatch()\n"
    )
    subprocess.run([sys.executable, *how], check=True)
    assert site.sqs.bodies()[0]["job"] == "tasks.Hello"
    assert "hello from tasks" in site.run("work", "--once", "--app", "tasks.py").stdout


def test_a_message_cannot_make_us_import_anything(site, jobs):
    from sqsjobs import aws_lambda, testing

    (site.folder / "trap.py").write_text("raise SystemExit('imported')")
    aws_lambda.handler(testing.lambda_event({"job": "trap.Job"}))
    assert "trap" not in sys.modules
    assert jobs.connection.describe("default").delayed == 1


def test_current_job_outside_a_job_says_so():
    from sqsjobs import current_job

    with pytest.raises(ConfigurationError, match="No job is running"):
        current_job()


def test_a_star_import_gives_the_public_names():
    names = {}
    exec("from sqsjobs import *", names)
    assert names["Job"] is Job and "sys" not in names
