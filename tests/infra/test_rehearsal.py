"""`sqsjobs doctor --rehearse`, as a user runs it."""

import json
import signal

import pytest

from sqsjobs.aws import clients


def rehearse(site):
    done = site.run("doctor", "--rehearse", "--json", check=False)
    findings = json.loads(done.stdout)
    assert done.returncode == any(each["status"] == "problem" for each in findings)
    return findings


def test_every_step_works_on_a_rough_sqs_and_nothing_else_is_touched(bare_site, prefix):
    # The site's store and bucket do not exist, so any use of them would show as an error.
    bare_site.sqs.configure(rough=True, false_empty_rate=0.2)
    findings = rehearse(bare_site)
    assert [each["status"] for each in findings] == ["ok"] * 8, findings
    assert f"{prefix}rehearsal-" in findings[0]["name"]
    stats = bare_site.sqs.stats()
    # Two dispatches, a retry, a failure and its retry, each deleted again.
    assert stats["counts"]["sent"] == stats["counts"]["deleted"] == 5
    assert stats["queues"] == {} and "error:UnsupportedOperation" not in stats["counts"]


def test_it_works_on_moto_with_settings_from_the_apps_code(bare_site, moto_url):
    code = f"import sqsjobs; sqsjobs.configure(endpoint_url={moto_url!r}, prefix='coded-')"
    (bare_site.folder / "shop.py").write_text(code)
    done = bare_site.run("doctor", "--rehearse", "--app=shop")
    assert done.stdout.count("ok        step") == 8 and "coded-rehearsal-" in done.stdout
    assert done.stdout.endswith("No problem(s) found.\n") and not done.stderr
    bare_site.set(AWS_ENDPOINT_URL=moto_url)
    assert not clients.client("sqs").list_queues(QueueNamePrefix="coded-").get("QueueUrls")


@pytest.mark.parametrize(
    ("denied", "step"), [("CreateQueue", "create"), ("ReceiveMessage", "dispatch")]
)
def test_it_stops_at_a_denied_step_names_the_permission_and_cleans_up(bare_site, denied, step):
    bare_site.sqs.configure(deny=[denied])
    *_, problem, clean_up = rehearse(bare_site)
    assert problem["name"].startswith(step) and problem["status"] == "problem"
    assert f"denied sqs:{denied}" in problem["problem"] + problem["fix"]
    assert clean_up["status"] == "ok" and bare_site.sqs.stats()["queues"] == {}


def test_queues_that_it_may_not_delete_are_named(bare_site):
    bare_site.sqs.configure(deny=["SendMessage", "DeleteQueue"])
    clean_up = rehearse(bare_site)[-1]
    left = bare_site.sqs.stats()["queues"]
    assert len(left) == 2 and all(name in clean_up["problem"] for name in left)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_rehearsal_cleans_up(bare_site, number):
    doctor = bare_site.start("doctor", "--rehearse")
    [worker] = bare_site.until(doctor.children)
    doctor.signal(number)
    assert doctor.wait() != 0
    assert bare_site.sqs.stats()["queues"] == {} and not worker.is_running()


def test_a_queue_that_does_not_show_yet_is_cleaned_up_too(bare_site):
    bare_site.sqs.configure(settle_s=1)
    doctor = bare_site.start("doctor", "--rehearse")
    bare_site.until(lambda: bare_site.sqs.calls("GetQueueUrl") > 2)
    doctor.signal(signal.SIGINT)
    assert doctor.wait() != 0 and bare_site.sqs.stats()["queues"] == {}


def test_it_refuses_another_connection_or_a_real_queue(bare_site):
    assert (
        "queue of its own" in bare_site.run("doctor", "--rehearse", "--queue=a", check=False).stderr
    )
    bare_site.set(SQSJOBS_CONNECTION="memory")
    assert "SQS only" in bare_site.run("doctor", "--rehearse", check=False).stderr
    assert bare_site.sqs.stats()["calls"] == {}
