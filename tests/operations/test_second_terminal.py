"""Commands and apps use the `sqsjobs dev` that runs in their project."""

import os
import shutil

import pytest
from moto import mock_aws

from sqsjobs import configure, dev_server, settings, stores, testing
from sqsjobs.aws import clients
from sqsjobs.cli.local import environment
from sqsjobs.errors import ConfigurationError
from tests.support.terminal import NOT_DEV, python_in_second_terminal, write_aws_config

DEV_URL = "http://127.0.0.1:7"  # The tests in this process build clients, and never call it.

APP = """
from dotenv import load_dotenv
from sqsjobs import Job
load_dotenv("app.env")
class Greet(Job):
    name: str
    def handle(self): print("hello", self.name)
"""


@pytest.fixture
def no_endpoint(monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_CONFIG_FILE", write_aws_config(tmp_path))
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setattr(dev_server, "LOCK_DIRECTORY", tmp_path / "locks")
    monkeypatch.setattr(dev_server, "_found", None)
    monkeypatch.setattr(dev_server, "_announced", False)


def dev_in(folder, url=DEV_URL, **variables):
    server = dev_server.DevServer(str(folder), url, environment(url) | variables)
    return dev_server.published(server)


@pytest.fixture
def dev(no_endpoint, tmp_path):
    with dev_in(tmp_path, SQSJOBS_PREFIX="dev-"):
        yield


def endpoint():
    return clients.client("sqs").meta.endpoint_url


def test_the_guard_of_these_tests_refuses_other_hosts(tmp_path):
    """Only the audit events are raised, so nothing is sent even if the guard is broken."""
    for event in ("'socket.getaddrinfo', 'a.invalid'", "'socket.connect', None, ('a.invalid', 1)"):
        code = f"import sys; sys.audit({event})"
        assert (
            "only loopback" in python_in_second_terminal(tmp_path, "-c", code, check=False).stderr
        )


def test_apps_and_commands_use_dev_until_it_is_killed(site):
    (site.folder / "post.py").write_text(APP)
    (site.folder / "app.env").write_text("SQSJOBS_PREFIX=one-")
    subfolder = site.folder / "scripts"
    subfolder.mkdir()
    dev = site.start("dev", "--app", "post", "--port", 0)
    site.until(lambda: "Working on" in dev.output, 60)

    def dispatch(name):
        code = f"import post; post.Greet(name={name!r}).dispatch()"
        done = python_in_second_terminal(site.folder, "-c", code, AWS_DEFAULT_REGION="eu-west-1")
        site.until(lambda: f"hello {name}" in dev.output)
        return done

    [line] = dispatch("Ada").stderr.splitlines()
    assert "using `sqsjobs dev` at http://127.0.0.1:" in line
    assert "post.Greet" in python_in_second_terminal(subfolder, "-m", "sqsjobs", "jobs").stdout

    (site.folder / "app.env").write_text("SQSJOBS_PREFIX=two-")
    site.until(lambda: dev.output.count("Working on") > 1, 60)
    dispatch("Grace")

    dev.kill()
    code = "from sqsjobs.aws import clients; print(clients.client('sqs').meta.endpoint_url)"
    after = python_in_second_terminal(site.folder, "-c", code)
    assert after.stdout.strip() == NOT_DEV and after.stderr == ""


def test_dev_outranks_dotenv_and_the_account_and_says_so_once(dev, tmp_path, monkeypatch, capsys):
    (tmp_path / ".env").write_text(
        "SQSJOBS_CONNECTION=redis://127.0.0.1:9\nSQSJOBS_ENDPOINT_URL=http://127.0.0.1:8\n"
        "SQSJOBS_QUEUE=mail"
    )
    monkeypatch.setenv("SQSJOBS_STORE", "redis://127.0.0.1:9")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "the-users-key")
    before = dict(os.environ)
    current = settings.current()
    assert (current.connection, current.prefix, current.queue) == ("sqs", "dev-", "mail")
    assert stores.location() == "sqsjobs"
    assert endpoint() == clients.client("dynamodb").meta.endpoint_url == DEV_URL
    assert clients.sessions().boto3.get_credentials().access_key == "test"
    assert capsys.readouterr().err.count("\n") == 1
    assert dict(os.environ) == before


@pytest.mark.parametrize(
    "name", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_SQS", "SQSJOBS_ENDPOINT_URL"]
)
def test_an_endpoint_of_its_own_wins_even_when_it_is_set_late(dev, monkeypatch, name):
    assert endpoint() == DEV_URL
    monkeypatch.setenv(name, "http://127.0.0.1:8")
    assert endpoint() == "http://127.0.0.1:8" and settings.current().prefix == ""


def test_a_connection_of_its_own_keeps_its_store_and_prefix(dev):
    configure(connection="sqlite:///jobs.db")
    assert settings.current().connection == stores.location() == "sqlite:///jobs.db"
    assert settings.current().prefix == "" and endpoint() == DEV_URL


@pytest.mark.parametrize("fake", [testing.fake, testing.mocked_aws, mock_aws])
def test_fakes_and_mocks_win(dev, fake):
    assert endpoint() == DEV_URL
    with fake():
        assert endpoint() != DEV_URL and settings.current().prefix == ""
    assert endpoint() == DEV_URL


@pytest.mark.parametrize("variable", ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"])
def test_a_process_with_a_profile_must_choose(dev, monkeypatch, variable):
    monkeypatch.setenv(variable, "live")
    with pytest.raises(ConfigurationError, match=r"SQSJOBS_DEV=true .* SQSJOBS_DEV=false"):
        endpoint()
    monkeypatch.setenv("SQSJOBS_DEV", "True")
    assert endpoint() == DEV_URL
    monkeypatch.setenv("SQSJOBS_DEV", "false")
    assert endpoint() == NOT_DEV


def test_asking_for_dev_when_none_runs_is_refused(no_endpoint):
    configure(dev=True)
    with pytest.raises(ConfigurationError, match="is not running"):
        endpoint()


def test_only_a_held_lock_of_this_user_and_project_counts(no_endpoint, tmp_path):
    with dev_in(tmp_path / "another-project"):
        assert dev_server.find() is None
    with dev_in(tmp_path):
        [lock] = dev_server.LOCK_DIRECTORY.iterdir()
        copy = shutil.copy(lock, lock.with_name("copy.lock"))
        dev_server.LOCK_DIRECTORY.chmod(0o777)
        assert dev_server.find() is None
        dev_server.LOCK_DIRECTORY.chmod(0o700)
    assert os.path.exists(copy) and dev_server.find() is None


def test_the_nearest_dev_is_used_and_is_kept_after_it_stops(no_endpoint, tmp_path):
    with dev_in(tmp_path.parent, "http://127.0.0.1:8"), dev_in(tmp_path):
        assert endpoint() == DEV_URL
    configure()
    assert endpoint() == DEV_URL


def test_job_processes_keep_what_their_worker_found(no_endpoint, tmp_path, monkeypatch):
    dev_server.pass_to_children(announced=True)
    with dev_in(tmp_path):
        assert dev_server.find() is None
        del os.environ[dev_server.INHERITED_VARIABLE]
        dev_server.pass_to_children(announced=True)
    monkeypatch.setattr(dev_server, "_found", None)  # A new process has found nothing yet.
    assert endpoint() == DEV_URL
