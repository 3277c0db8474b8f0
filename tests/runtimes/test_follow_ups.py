"""What follows a job can fail or be cut short. The job itself never runs again because of that."""

from sqsjobs import batch, chain, failed, step
from tests.support.app import Eager, Scripted, WithFailedHook, WithoutFailedHook
from tests.support.ledger import read


def keys_started(site):
    return [note.key for note in site.notes("start")]


def test_a_missing_next_queue_lists_the_job_and_a_retry_goes_on_from_there(site, start):
    site.set(SQSJOBS_STORE=f"sqlite:///{site.folder}/store.db")
    site.provision("default")
    chain(Scripted(key="charge"), step(Scripted(key="pack"), queue="packing")).dispatch()
    start()
    site.drained()
    [record] = site.failures()
    assert record["type"] == "QueueNotFound" and "packing" in record["text"]
    assert not site.notes("failed")

    site.provision("packing")
    site.run("failed", "retry", "--all", "--yes")
    site.until(lambda: site.sqs.size("packing"))
    assert keys_started(site) == ["charge"]
    assert [body["data"]["key"] for body in site.sqs.bodies("packing")] == ["pack"]


def test_a_denied_dead_letter_queue_stops_the_worker_and_reruns_nothing(site):
    site.sqs.configure(deny=["SendMessage:default-failed"])
    Scripted(runs=["raise"]).dispatch()
    worker = site.work()
    assert worker.wait() == 1 and "SendMessage" in worker.output
    assert site.sqs.size() == 1 and not site.notes("failed")

    site.sqs.configure(deny=[])
    site.advance(15)
    site.work()
    [hook] = site.noted("failed")
    site.drained()
    assert hook.error == "ValueError" and keys_started(site) == ["job"]
    assert [record["text"] for record in site.failures()] == ["it broke"]


def test_a_denied_dead_letter_queue_fails_the_invocation_and_reruns_nothing(site):
    site.sqs.configure(deny=["SendMessage:default-failed"])
    Scripted(runs=["raise"]).dispatch()
    function = site.function()
    assert "SendMessage" in function.poll(wait=5)["errorMessage"]
    assert site.sqs.size() == 1 and not site.notes("failed")

    site.sqs.configure(deny=[])
    site.advance(15)
    function.poll(wait=5)
    assert site.sqs.size() == 0 and keys_started(site) == ["job"]
    assert len(site.failures()) == len(site.notes("failed")) == 1


def test_an_outage_between_a_step_and_its_batch_reruns_nothing(site, start):
    site.set(SQSJOBS_STORE=f"sqlite:///{site.folder}/store.db")
    site.provision("default")
    members = [Scripted(key=f"member {number}") for number in range(3)]
    chain(
        Scripted(key="first", runs=["gate gate"]), batch(members), Scripted(key="last")
    ).dispatch()
    start()
    site.noted("start")
    site.sqs.configure(down=True)
    site.open_gate()
    site.until(lambda: "has to wait" in site.logs())
    site.sqs.configure(down=False)
    site.noted("done", key="last")
    assert sorted(keys_started(site)) == ["first", "last", "member 0", "member 1", "member 2"]


def test_a_failed_hook_that_a_deploy_cuts_short_is_called_again(site):
    WithFailedHook(runs=["raise"], in_failed="gate gate").dispatch()
    worker = site.work("--grace", 0)
    site.noted("failed")
    assert worker.stop() == 0 and not site.notes("failed() ended")

    site.open_gate()
    site.work()
    site.noted("failed() ended")
    site.drained()
    assert [note.error for note in site.notes("failed")] == ["ValueError", "ValueError"]
    assert keys_started(site) == ["job"] and len(site.failures()) == 1


def test_a_failed_hook_that_lambdas_deadline_cuts_short_is_called_again(site):
    WithFailedHook(runs=["raise"], in_failed="gate gate").dispatch()
    function = site.function(timeout=4)
    function.poll(wait=5)
    assert site.notes("failed") and not site.notes("failed() ended")

    site.open_gate()
    function.keep_polling()
    site.noted("failed() ended")
    site.drained()
    assert keys_started(site) == ["job"] and len(site.failures()) == 1


def test_a_finished_jobs_checkpoint_is_not_there_when_its_id_runs_again(jobs):
    catch = Scripted(key="catch", runs=["recall;save used"])
    chain(Scripted(runs=["raise"]), catch=catch).dispatch()
    jobs.drain(raise_failures=False)
    failed.retry(*failed.find())
    jobs.drain(raise_failures=False)
    assert [note.value for note in read("checkpoint")] == [None, None]


def test_a_job_whose_retry_cannot_be_stored_stays_on_its_queue(site, start):
    Eager(runs=["raise"]).dispatch()
    site.sqs.configure(deny=["SendMessage:default"])
    start()
    site.until(lambda: site.sqs.calls("ChangeMessageVisibilityBatch") or not site.sqs.size())
    assert site.sqs.size() == 1
    site.until(lambda: "stays on its queue" in site.logs())


def test_a_denied_failure_record_reruns_nothing_when_the_job_has_no_failed_hook(site, start):
    WithoutFailedHook().dispatch()
    site.sqs.configure(deny=["SendMessage:default-failed"])
    start()
    site.until(lambda: site.sqs.count("deleted"))
    site.sqs.configure(deny=[])
    site.work()
    site.until(site.failures)
    site.drained()
    assert keys_started(site) == ["job"] and len(site.failures()) == 1
