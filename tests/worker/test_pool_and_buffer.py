from math import inf

import pytest

from sqsjobs.errors import ConfigurationError
from sqsjobs.runner import frames
from sqsjobs.worker.buffer import Buffer
from sqsjobs.worker.config import Config
from sqsjobs.worker.pool import Pool
from tests.worker.fakes import FakeProcesses, finish, held, say


class Rig(FakeProcesses):
    """A pool of fake processes, with its buffer."""

    def __init__(self, **options):
        super().__init__()
        self.buffer = Buffer(["default"])
        self.pool = Pool(Config(queues=("default",), **options), self, self.now)

    def tick(self, seconds=0):
        self.time += seconds
        self.pool.tick(self.buffer, is_stopping=False)

    def start_processes(self, taking=0):
        self.tick()
        self.time += taking
        for process in self.started:
            say(process, frames.Ready())
        self.tick()

    def give_out(self, jobs=()):
        for job in jobs:
            self.buffer.add(job)
        self.pool.give_out(self.buffer, inf)
        return [len(process.jobs) for process in self.started]


def test_jobs_are_spread_evenly_and_slow_ones_are_not_prefetched():
    rig = Rig(processes=2, concurrency=3)
    rig.start_processes()
    assert rig.give_out(held(4)) == [2, 2]
    assert rig.give_out(held(10)) == [3, 3]


def test_quick_jobs_are_prefetched_and_recalled_when_one_turns_out_slow():
    rig = Rig(processes=1)
    rig.start_processes()
    [process] = rig.started
    jobs = held(50)
    rig.give_out(jobs)
    finish(process, jobs[0])
    rig.pool.note_job_time(0.001)
    assert rig.give_out() == [21]
    rig.tick(0.2)
    assert isinstance(process.child.heard[-1], frames.Recall)


def test_a_job_that_must_run_alone_gets_an_extra_process_for_as_long_as_it_runs():
    rig = Rig(processes=1, concurrency=4)
    rig.start_processes()
    [suspect] = held(1)
    suspect.must_run_alone = True
    assert rig.give_out([suspect, *held(3)]) == [3]
    rig.start_processes()
    assert rig.give_out(held(5)) == [4, 1]
    finish(rig.started[1], suspect)
    rig.tick()
    assert [process.is_closed for process in rig.started] == [False, True]


def test_a_replacement_starts_while_the_old_process_is_still_there():
    rig = Rig(processes=1, concurrency=2)
    rig.start_processes()
    rig.give_out(held(1))
    rig.started[0].close()
    rig.tick()
    assert [process.is_dead for process in rig.started] == [False, False]


@pytest.mark.parametrize(("import_seconds", "processes"), [(1, 1), (20, 2)])
def test_a_slow_app_gets_a_spare_process_ahead_of_a_likely_timeout(import_seconds, processes):
    rig = Rig(processes=1)
    rig.start_processes(taking=import_seconds)
    [job] = held(1)
    rig.give_out([job])
    say(rig.started[0], frames.Started(job.ticket, 60))
    rig.tick(39)
    assert len(rig.started) == 1
    rig.tick(2)
    assert len(rig.started) == processes


def test_an_app_that_never_imported_stops_the_worker():
    rig = Rig(processes=1)
    rig.tick()
    say(rig.started[0], frames.StartFailed("No module named shop"))
    rig.started[0].child.has_hung_up = True
    with pytest.raises(ConfigurationError, match="shop"):
        rig.tick()


def test_processes_that_stop_starting_are_tried_again_ever_more_slowly():
    rig = Rig(processes=1)
    rig.start_processes()
    for _ in range(600):
        rig.started[-1].child.has_hung_up = True
        rig.tick(0.1)
    assert 5 < len(rig.started) < 25 and rig.pool.failed_starts


def test_the_buffer_gives_earlier_queues_first_and_one_job_of_a_group_at_a_time():
    buffer = Buffer(["orders.fifo", "low"])
    [low] = held(1, queue="low")
    first, second = held(2, queue="orders.fifo", group="customer")
    for job in (low, first, second):
        buffer.add(job)
    assert [buffer.take(), buffer.take()] == [first, low] and not buffer.has_jobs
    buffer.finish_fifo_job(first)
    assert buffer.take() is second
