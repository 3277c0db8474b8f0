import os
import re
import subprocess
import sys

import pytest

from sqsjobs import settings
from sqsjobs.cli import COMMANDS
from tests.support.app import Scripted
from tests.support.site import ROOT

MAIL = """
from sqsjobs import Job
class Mail(Job):
    queue = "mail"
    to: str
    def handle(self): print("mail to", self.to)
class Line(Mail):
    queue = "line.fifo"
"""


def test_help_lists_every_command_and_imports_no_boto3():
    command = [sys.executable, "-X", "importtime", "-m", "sqsjobs", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(f"\n  {name} " in done.stdout for name in COMMANDS)
    assert "boto" not in done.stderr and "pydantic" not in done.stderr


def test_every_command_takes_app():
    import click

    from sqsjobs.cli import cli

    commands = [cli.get_command(click.Context(cli), name) for name in COMMANDS]
    leaves = [one for each in commands for one in getattr(each, "commands", {0: each}).values()]
    assert [one.name for one in leaves if "app" not in [p.name for p in one.params]] == []


def test_provision_makes_what_the_app_names_and_is_safe_to_repeat(stored_site):
    site = stored_site
    site.sqs.configure(settle_s=0)
    (site.folder / "post.py").write_text(MAIL)
    site.set(
        SQSJOBS_PREFIX="a-", SQSJOBS_APP="post", SQSJOBS_STORE=os.environ["SQSJOBS_STORE"] + "2"
    )
    site.sqs.call("CreateQueue", QueueName="a-mail", Attributes={"VisibilityTimeout": "7"})
    assert [each["created"] for each in site.json("provision")] == [True] * 4
    assert [each["created"] for each in site.json("provision")] == [False] * 4
    assert {name for name in site.sqs.stats()["queues"] if name.startswith("a-")} == {
        *("a-default", "a-mail", "a-line.fifo"),
        *("a-default-failed", "a-mail-failed", "a-line-failed.fifo"),
    }
    mail = site.sqs.call("GetQueueAttributes", "a-mail", AttributeNames=["All"])["Attributes"]
    assert mail["VisibilityTimeout"] == "7" and "a-mail-failed" in mail["RedrivePolicy"]


def test_an_existing_queue_keeps_its_own_dead_letter_queue(site):
    site.sqs.configure(settle_s=0)
    site.sqs.call("CreateQueue", QueueName="graveyard")
    arn = "arn:aws:sqs:us-east-1:123456789012:graveyard"
    policy = f'{{"deadLetterTargetArn": "{arn}", "maxReceiveCount": "5"}}'
    site.sqs.call("CreateQueue", QueueName="old", Attributes={"RedrivePolicy": policy})
    site.run("provision", "--queue", "old")
    Scripted(runs=["raise"]).dispatch(queue="old")
    site.run("work", "--queue", "old", "--once")
    assert site.sqs.size("graveyard") == len(site.json("failed", "list", "-q", "old")) == 1


def test_jobs_dispatch_status_and_clear(site):
    site.sqs.configure(count_lag_s=0)
    (site.folder / "post.py").write_text(MAIL)
    site.set(SQSJOBS_APP="post")
    site.run("provision")
    assert [(job["job"], job["queue"]) for job in site.json("jobs")] == [
        ("post.Line", "line.fifo"),
        ("post.Mail", "mail"),
    ]
    assert "mail to é" in site.run("dispatch", "mail", '{"to": "é"}', "--sync").stdout
    receipt = site.json("dispatch", "post.Mail", '{"to": "a"}', "--delay", "1h 30M")
    site.run("dispatch", "Mail", "-", input='\ufeff{"to": "b"}\r\n')
    delayed, _ = site.sqs.bodies("mail")
    assert (
        delayed["id"] == receipt["id"] and round(delayed["due_at"] - delayed["queued_at"]) == 5400
    )
    [row] = site.json("status", "--queue", "mail")
    assert (row["waiting"], row["running"], row["delayed"], row["failed"]) == (1, 0, 1, 0)
    for answer in ("", "n\n"):
        assert site.run("clear", "mail", input=answer, check=False).returncode == 1
    assert site.sqs.size("mail") == 2
    assert "about 2 job" in site.run("clear", "mail", input="Y\n").stderr
    assert site.sqs.size("mail") == 0


def test_dispatch_says_what_became_of_the_job(site):
    (site.folder / "post.py").write_text(
        MAIL.replace('print("mail to",', "print(1 / len(self.to),")
    )
    site.set(SQSJOBS_APP="post")
    assert site.json("dispatch", "Mail", '{"to": "a"}', "--sync")["id"]
    failure = site.run("dispatch", "Mail", '{"to": ""}', "--sync", check=False)
    assert failure.returncode == 1 and failure.stderr.count("ZeroDivisionError") == 1
    for connection, verb in [("sync", "Ran"), ("null", "Dropped")]:
        site.set(SQSJOBS_CONNECTION=connection)
        assert f"{verb} post.Mail" in site.run("dispatch", "Mail", '{"to": "a"}').stdout


def test_a_worker_mentions_the_queues_that_it_leaves(site):
    (site.folder / "post.py").write_text(MAIL)
    site.set(SQSJOBS_APP="post")
    assert "--queue default,line.fifo,mail" in site.run("work", "--once").stdout
    assert "--queue" not in site.run("work", "--once", "--queue", "default").stdout


def test_a_failed_export_leaves_no_file_in_the_way(site):
    assert site.run("failed", "export", "out", "-q", "typo", check=False).returncode == 1
    Scripted(runs=["raise"]).dispatch()
    site.run("work", "--once")
    site.run("failed", "export", "out", "-q", "default")
    assert (site.folder / "out").read_text().count("\n") == 1
    assert "Retried 1" in site.run("failed", "retry", "all", "-q", "default").stdout


@pytest.mark.parametrize("app", ["./shop/post.py", "shop/", "shop.post:app", "{}/shop/__init__.py"])
def test_the_app_may_be_given_as_a_path(tmp_path, app):
    settings.configure(app=app.format(tmp_path))
    assert settings.current().app == ("shop.post" if "post" in app else "shop",)


def test_status_watch_keeps_reporting(site):
    watch = site.start("status", "--watch")
    site.until(lambda: "WAITING" in watch.output)
    Scripted().dispatch()
    site.until(lambda: re.search(r"default +1 ", watch.output))


def test_settings_come_from_code_then_the_environment_then_dotenv(site, monkeypatch):
    monkeypatch.delenv("SQSJOBS_APP")
    (site.folder / "post.py").write_text(MAIL.replace('queue = "mail"', "pass"))
    dotenv = '\ufeff# ours\r\nexport SQSJOBS_APP = "post"\r\nsqsjobs_queue=one  # note\r\nX=1\r\n'
    (site.folder / ".env").write_text(dotenv, newline="")
    assert site.json("jobs")[1]["queue"] == "one"
    site.set(SQSJOBS_QUEUE=' "two" ')
    assert site.json("jobs")[1]["queue"] == "two"
    with (site.folder / "post.py").open("a") as file:
        file.write("import sqsjobs; sqsjobs.configure(queue='three')")
    assert site.json("jobs")[1]["queue"] == "three"


@pytest.mark.parametrize(
    ("command", "variables", "words"),
    [
        ("work", {"AWS_DEFAULT_REGION": None}, "Export AWS_DEFAULT_REGION"),
        ("status", {"AWS_ACCESS_KEY_ID": None}, "No AWS credentials"),
        ("status", {"AWS_PROFILE": "absent"}, "Check AWS_PROFILE"),
        ("status", {"AWS_ENDPOINT_URL": "http://127.0.0.1:9"}, "Check the network"),
        ("status", {"AWS_ENDPOINT_URL": "not a url"}, "Check AWS_ENDPOINT_URL"),
        ("work --queue typo", {}, "sqsjobs provision --queue typo"),
        ("work --queue default-failed", {}, "has no dead-letter queue"),
        ("work --app absent.jobs", {}, "no module 'absent.jobs'"),
        ("work", {"SQSJOBS_APP": None}, "Set SQSJOBS_APP"),
        ("work memory", {}, "Set SQSJOBS_CONNECTION"),
        ("work", {"SQSJOBS_QUEU": "a"}, "Did you mean SQSJOBS_QUEUE?"),
        ("work", {"SQSJOBS_QUEUE": "a b"}, "SQSJOBS_QUEUE is 'a b'"),
        ("work", {"SQSJOBS_PARTIAL_BATCH": "maybe"}, "true or false"),
        ("work --timeout soon", {}, "like 90, 90s"),
        ("work --timeout 12h", {}, "11 hours or less"),
        ("work --processes 0", {}, "--processes"),
        ("work --max-memory lots", {}, "like 512"),
        ("work --concurency 2", {}, "--concurrency"),
        ("wrok", {}, "Did you mean work?"),
        ("retry", {}, "Did you mean failed retry?"),
        ("queue:listen", {}, "Did you mean work --reload?"),
        ("status default", {}, "See sqsjobs status --help"),
        ("work default", {}, "put --queue before it"),
        ("dev pytest", {}, "put -- before it"),
        ("status", {"SQSJOBS_QUEUE": "a,b"}, "SQSJOBS_QUEUE is 'a,b'"),
        ("jobs --app .", {}, "like myapp.jobs"),
        ("jobs --app ../other/jobs.py", {}, "a module in this folder"),
        ("dispatch Scripted", {"SQSJOBS_CONNECTION": "Memory"}, "would be lost"),
        ("dispatch Scripted --sync --delay 5", {}, "takes no --delay"),
        ("dispatch Scriptd", {}, "Did you mean tests.support.app.Scripted?"),
        ('dispatch Scripted {"kye":1}', {}, "kye: Extra inputs"),
        ("dispatch Scripted {key:1}", {}, "Invalid JSON"),
        ("failed list --since yesterdayish", {}, "like 2h"),
        ("pause default", {}, "sqsjobs provision"),
    ],
)
def test_an_error_is_a_line_or_two_with_the_fix(site, monkeypatch, command, variables, words):
    for name, value in variables.items():
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name)
    done = site.run(*command.split(), check=False)
    assert done.returncode in (1, 2) and words in done.stderr
    assert len(done.stderr.splitlines()) <= 2 and not done.stdout


def test_a_traceback_shows_the_users_code_and_none_of_ours(site):
    (site.folder / "broken.py").write_text("import absent_dependency")
    (site.folder / "wrong.py").write_text("import sqsjobs\nclass A(sqsjobs.Job):\n    trys = 3")
    errors = [
        site.run(*command, check=False).stderr
        for command in (
            ["jobs", "--app", "broken"],
            ["dispatch", "Scripted", '{"runs": ["raise"]}', "--sync"],
            ["jobs", "--app", "wrong"],
        )
    ]
    assert 'broken.py", line 1' in errors[0] and "absent_dependency" in errors[0]
    assert errors[1].count("Traceback") == 1 and "wrong.py:2" in errors[2]
    assert str(ROOT / "sqsjobs") not in "".join(errors) and "importlib" not in errors[0]
