import os
import re
import signal
import subprocess
import sys

import pytest

from sqsjobs.cli import COMMANDS
from tests.support.app import Scripted
from tests.support.site import ROOT, is_alive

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
    site.sqs.call("CreateQueue", QueueName="graveyard")
    arn = "arn:aws:sqs:us-east-1:123456789012:graveyard"
    policy = f'{{"deadLetterTargetArn": "{arn}", "maxReceiveCount": "5"}}'
    site.sqs.call("CreateQueue", QueueName="old", Attributes={"RedrivePolicy": policy})
    site.run("provision", "--queue", "old")
    Scripted(runs=["raise"]).dispatch(queue="old")
    site.run("work", "--queue", "old", "--once")
    assert site.sqs.size("graveyard") == len(site.json("failed", "list", "-q", "old")) == 1


def test_jobs_dispatch_status_and_clear(site):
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


def test_status_watch_keeps_reporting(site):
    watch = site.start("status", "--watch")
    site.until(lambda: "WAITING" in watch.output)
    Scripted().dispatch()
    site.until(lambda: re.search(r"default +1 ", watch.output))


def test_make_writes_a_job_that_runs(site, monkeypatch):
    monkeypatch.delenv("SQSJOBS_APP")
    assert "jobs/send_invoice.py" in site.run("make", "send-invoice").stdout
    (site.folder / "one.py").write_text("import os")
    for name in ("First", "Second"):
        site.run("make", name, "--async", "--app", "one")
    assert "already has" in site.run("make", "First", "--app", "one", check=False).stderr
    assert site.run("make", "../x", check=False).returncode == 2
    for name in ("SendInvoice", "Second"):
        assert f"{name} ran" in site.run("--app", "jobs,one", "dispatch", name, "--sync").stdout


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


def test_dev_serves_a_second_terminal_whatever_dotenv_says(site):
    (site.folder / "post.py").write_text(MAIL)
    (site.folder / ".env").write_text("SQSJOBS_ENDPOINT_URL=http://127.0.0.1:9")
    site.sqs.reset()
    dev = site.start("dev", "--app", "post", "--port", 0, "--concurrency", 2)
    try:
        site.until(lambda: "Working on default, line.fifo, mail" in dev.output, 60)
        exports = "\n".join(re.findall("^export .*", dev.output, re.MULTILINE))
        dispatch = f"""{exports}\n"$0" -m sqsjobs dispatch Line '{{"to": "me"}}'"""
        subprocess.run(["sh", "-c", dispatch, sys.executable], check=True)
        site.until(lambda: "mail to me" in dev.output)
        [worker] = dev.children()
    finally:
        dev.signal(signal.SIGINT)
        assert dev.wait() == 0
    assert not is_alive(worker.pid) and site.sqs.stats()["requests"] == 0


def test_dev_runs_a_command_and_passes_on_its_exit_code(site):
    assert site.run("dev", "--", "sh", "-c", "exit 7", check=False).returncode == 7
    site.run("dev", "--", sys.executable, "-m", "sqsjobs", "dispatch", "Scripted")
    assert site.notes("done")


def test_the_demo_shows_what_it_says(site):
    tour = [sys.executable, ROOT / "examples/demo/tour.py"]
    shown = subprocess.run(tour, capture_output=True, text=True, check=True).stdout
    expected = [
        "Order 42 is on its way.",
        "Reminded",
        '"attempt":2',
        "Order 42 is paid for.",
        'raise OSError("the printer is jammed")\nOSError',
        "Retried 1",
        "Order 43 is on its way.",
    ]
    assert re.search(".*".join(map(re.escape, expected)), shown, re.DOTALL), shown
    assert "Printed the label" in shown.partition("is mended")[2]
