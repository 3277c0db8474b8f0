"""`work --protect-task`: its rules on a fake clock, and then a real worker with a fake agent."""

import asyncio
from itertools import repeat

import aiohttp
import pytest

from sqsjobs.errors import ServiceError
from sqsjobs.worker.config import Config
from sqsjobs.worker.protection import TaskProtection, call_agent
from tests.infra.serving import serving
from tests.support.app import Scripted
from tests.support.ecs import BLOCKED, FakeEcs

MINUTE, HOUR, GRACE = 60, 3600, 110


class Task:
    """A fake worker. `jobs` yields the duration and timeout of each job, and has two slots."""

    config = Config(queues=("default",), processes=2, grace=GRACE)

    def __init__(self, service, name, jobs, longest_timeout):
        self.service = service
        self.name = name
        self.jobs = iter(jobs)
        self.running = []
        self.accepting_paused = False
        self.seconds_paused = 0
        self.protection = TaskProtection(self, self.set_protection, longest_timeout)

    def running_timeouts(self):
        return [timeout for _, timeout in self.running]

    def wake(self):
        pass

    async def set_protection(self, minutes):
        if self.service.is_down:
            raise ServiceError("the agent is down")
        if not self.service.ecs.set_protection(self.name, minutes):
            raise ServiceError("DEPLOYMENT_BLOCKED")

    async def run_for_a_second(self, now):
        self.running = [(end, timeout) for end, timeout in self.running if end > now]
        self.seconds_paused += self.accepting_paused
        if len(self.running) < 2 and not self.accepting_paused:
            duration, timeout = next(self.jobs, (0, 0))
            self.running.append((now + duration, timeout))
        await self.protection.update(now)


class Service:
    """ECS's scheduler. It stops an unwanted task that has been unprotected for 30 seconds."""

    def __init__(self, desired_count):
        self.now = 1
        self.ecs = FakeEcs(desired_count, lambda: self.now)
        self.is_down = False
        self.tasks = []
        self.outdated = []
        self.last_protected = {}

    def start(self, jobs, longest_timeout=2 * HOUR):
        task = Task(self, str(len(self.last_protected)), jobs, longest_timeout)
        self.tasks.append(task)
        self.last_protected[task.name] = self.now
        return task

    def run(self, seconds, until=lambda: False):
        async def run():
            end = self.now + seconds
            while self.now < end and not until():
                self.now += 1
                for task in self.tasks:
                    await task.run_for_a_second(self.now)
                self.stop_a_surplus_task()

        asyncio.run(run())

    def stop_a_surplus_task(self):
        self.last_protected |= dict.fromkeys(self.ecs.protected, self.now)
        for task in self.outdated or self.tasks:
            is_surplus = task in self.tasks and len(self.tasks) > self.ecs.desired_count
            if is_surplus and self.now - self.last_protected[task.name] >= 30:
                self.tasks.remove(task)


def test_jobs_that_can_finish_within_the_grace_need_no_protection():
    service = Service(1)
    task = service.start(repeat((100, GRACE)))
    service.run(HOUR)
    assert service.ecs.requests == [] and task.seconds_paused == 0


def test_one_grant_covers_a_long_job_and_is_released_after_it():
    service = Service(1)
    task = service.start([(11 * HOUR, 11 * HOUR)], longest_timeout=11 * HOUR)
    service.run(11 * HOUR)
    assert service.ecs.protected == {task.name} and len(service.ecs.requests) == 1
    service.run(3)
    assert not service.ecs.protected and task.seconds_paused == 0


def test_scaling_in_idles_no_task_and_stops_the_first_whose_long_job_ends():
    service = Service(3)
    tasks = [service.start([(minutes * MINUTE, HOUR)]) for minutes in (50, 30, 55)]
    service.run(MINUTE)
    service.ecs.desired_count = 2
    service.run(28 * MINUTE)
    assert len(service.ecs.protected) == 3
    service.run(2 * MINUTE)
    assert service.tasks == [tasks[0], tasks[2]] and len(service.ecs.protected) == 2
    assert [task.seconds_paused for task in tasks] == [0, 0, 0]


@pytest.mark.parametrize(
    ("duration", "timeout", "finished_within"),
    [(5, 60, MINUTE), (5, 300, 17 * MINUTE), (40 * MINUTE, HOUR, 140 * MINUTE)],
    ids=["short jobs", "quick jobs with a long timeout", "overlapping long jobs"],
)
def test_a_deploy_under_steady_load_finishes(duration, timeout, finished_within):
    service = Service(1)
    old = service.start(repeat((duration, timeout)), timeout)
    service.run(10)
    service.outdated = [old]
    new = service.start(repeat((duration, timeout)), timeout)
    service.run(finished_within, until=lambda: old not in service.tasks)
    assert service.tasks == [new] and new.seconds_paused == 0
    # No job that was stopped with the task had been running for long.
    assert all(service.now - (end - duration) <= 30 for end, _ in old.running)


def test_a_task_that_ecs_does_not_want_back_loses_little_time_and_is_protected_again():
    service = Service(1)
    task = service.start(repeat((5, 300)))
    service.run(2 * HOUR)
    assert 0 < task.seconds_paused < 2 * HOUR / 50
    service.run(2 * MINUTE, until=lambda: service.ecs.protected)
    assert service.ecs.protected


def test_a_failed_grant_or_release_is_logged_once_and_tried_again(caplog):
    service = Service(1)
    task = service.start([(10 * MINUTE, HOUR)])
    for protected_in_the_end in ({task.name}, set()):
        caplog.clear()
        service.is_down = True
        service.run(6 * MINUTE)
        assert service.ecs.protected != protected_in_the_end
        service.is_down = False
        service.run(6)
        assert service.ecs.protected == protected_in_the_end
        assert caplog.text.count("the agent is down") == 1
    assert task.seconds_paused == 0


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (BLOCKED, "DEPLOYMENT_BLOCKED"),
        ((400, {"error": {"Code": "AccessDeniedException"}}), "allow ecs:UpdateTaskProtection"),
        ((400, {"error": {"Code": "ThrottlingException"}}), "ThrottlingException"),
        ((502, b"<html>"), "gave no answer"),
        ((200, []), "gave no answer"),
    ],
)
def test_each_refusal_of_the_agent_is_explained(answer, said):
    ecs = FakeEcs()
    ecs.answer = answer

    async def ask(url):
        async with aiohttp.ClientSession() as http:
            await call_agent(http, f"{url}/api/7", 10)

    with serving(ecs) as url, pytest.raises(ServiceError, match=said):
        asyncio.run(ask(url))


@pytest.fixture
def ecs(site):
    ecs = FakeEcs()
    with serving(ecs) as url:
        site.set(ECS_AGENT_URI=f"{url}/api/7")
        yield ecs
        ecs.responsive.set()


def test_a_worker_is_protected_while_a_long_job_runs_and_works_on_when_ecs_scales_in(site, ecs):
    Scripted(key="long", runs=["gate go"]).dispatch()
    site.work("--protect-task", "--concurrency", 2, "--timeout", "2h")
    site.until(lambda: ecs.protected)
    assert ecs.requests[0].minutes == 310
    ecs.desired_count = 0
    Scripted(key="next").dispatch()
    site.noted("done", key="next")
    assert ecs.protected
    (site.folder / "go").touch()
    site.until(lambda: not ecs.protected)
    assert site.notes("done", "long")


def test_an_agent_that_hangs_holds_up_neither_jobs_nor_the_exit(site, ecs):
    ecs.responsive.clear()
    Scripted(runs=["sleep 0.6"]).dispatch()
    worker = site.work("--protect-task", "--once")
    assert worker.wait(30) == 0
    assert site.notes("done") and "the ECS agent gave no answer" in worker.output


def test_off_ecs_the_flag_is_refused_and_no_job_is_taken(site, monkeypatch):
    monkeypatch.delenv("ECS_AGENT_URI", raising=False)
    Scripted().dispatch()
    done = site.run("work", "--processes", 1, "--protect-task", check=False)
    assert done.returncode == 1 and "ECS_AGENT_URI is not set" in done.stderr
    assert site.sqs.depth()["visible"] == 1 and not site.notes("start")
