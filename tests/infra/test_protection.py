"""`work --protect-task`, against a fake of the ECS agent."""

import json
import threading
import time
from types import SimpleNamespace

import pytest

from tests.infra.serving import serving
from tests.support.app import Scripted

BLOCKED = 200, {"failure": {"Arn": "task", "Detail": None, "Reason": "DEPLOYMENT_BLOCKED"}}
DENIED = 400, {"requestID": "1", "error": {"Code": "AccessDeniedException", "Message": "no"}}

IMPATIENT = """
from sqsjobs.worker import protection
protection.RENEW_EVERY = protection.RETRY_AFTER = protection.LINGER = 0.3
protection.STEP_ASIDE = 1
"""


class Agent:
    def __init__(self):
        self.calls, self.protected, self.refusal = [], False, None
        self.awake = threading.Event()
        self.awake.set()

    def __call__(self, method, path, headers, body):
        assert (method, path) == ("PUT", "/api/7/task-protection/v1/state")
        call = SimpleNamespace(**json.loads(body), at=time.time())
        self.calls.append(call)
        self.awake.wait(60)
        if self.refusal and call.ProtectionEnabled:
            return self.refusal[0], {}, self.refusal[1]
        self.protected = call.ProtectionEnabled
        return 200, {}, {"protection": {"ProtectionEnabled": self.protected, "TaskArn": "task"}}


@pytest.fixture
def agent(site):
    agent = Agent()
    with serving(agent) as url:
        site.set(ECS_AGENT_URI=f"{url}/api/7")
        yield agent
        agent.awake.set()


@pytest.fixture
def impatient(site):
    """Workers wait for moments where they would wait for a minute."""
    (site.folder / "impatient.py").write_text(IMPATIENT)
    site.set(SQSJOBS_APP="tests.support.app,impatient")


def test_the_task_is_protected_from_before_a_job_starts_until_it_is_idle(site, agent, impatient):
    site.work("--protect-task")
    site.until(lambda: site.sqs.calls("ReceiveMessage"))
    assert agent.calls == []
    Scripted(runs=["gate go"]).dispatch()
    [start] = site.noted("start")
    assert agent.protected and agent.calls[0].at < start.at
    site.until(lambda: len(agent.calls) >= 3)
    assert all(call.ProtectionEnabled for call in agent.calls)
    (site.folder / "go").touch()
    site.until(lambda: not agent.protected)
    assert site.notes("done") and not site.sqs.size()


def test_a_run_of_jobs_shares_one_grant_which_outlasts_the_longest_timeout(site, agent):
    for number in range(30):
        Scripted(key=str(number)).dispatch()
    assert site.work("--protect-task", "--stop-when-empty", "--timeout", "2h").wait() == 0
    assert len(site.notes("done")) == 30
    assert len(agent.calls) <= 6 and not agent.protected  # two, unless the machine stalls
    assert agent.calls[0].ExpiresInMinutes == 130


def test_a_task_that_ecs_wants_back_finishes_its_jobs_and_makes_way(site, agent, impatient):
    Scripted(key="old", runs=["gate go"]).dispatch()
    worker = site.work("--protect-task", "--concurrency", 2)
    site.noted("start")
    site.until(lambda: len(agent.calls) >= 2)
    agent.refusal = BLOCKED
    site.until(lambda: "takes no new jobs" in worker.output)
    Scripted(key="new").dispatch()
    agent.refusal = None
    assert agent.protected
    (site.folder / "go").touch()
    [start] = site.noted("start", key="new")  # since ECS did not stop it after all
    [released, *_] = [call for call in agent.calls if not call.ProtectionEnabled]
    assert site.notes("done", "old")[0].at < released.at < start.at - 1
    assert start.attempts == 1


@pytest.mark.parametrize(
    ("refusal", "said"),
    [
        (BLOCKED, "DEPLOYMENT_BLOCKED"),
        (DENIED, "must allow ecs:UpdateTaskProtection"),
        ((502, b"<html>"), "gave no answer"),
    ],
    ids=["blocked", "denied", "garbled"],
)
def test_refused_it_says_so_once_runs_the_job_and_asks_again(site, agent, impatient, refusal, said):
    agent.refusal = refusal
    Scripted(runs=["gate go"]).dispatch()
    worker = site.work("--protect-task")
    site.noted("start")
    site.until(lambda: len(agent.calls) >= 3)
    agent.refusal = None
    site.until(lambda: agent.protected)
    assert worker.output.count(said) == 1


def test_an_agent_that_hangs_holds_up_neither_jobs_nor_the_exit(site, agent):
    agent.awake.clear()
    Scripted().dispatch()
    assert site.work("--protect-task", "--once").wait(30) == 0
    assert site.notes("done")


def test_off_ecs_the_flag_is_refused_and_no_job_is_taken(site, monkeypatch):
    monkeypatch.delenv("ECS_AGENT_URI", raising=False)
    Scripted().dispatch()
    done = site.run("work", "--processes", 1, "--protect-task", check=False)
    assert done.returncode == 1 and "ECS_AGENT_URI is not set" in done.stderr
    assert site.sqs.depth()["visible"] == 1 and not site.notes("start")
