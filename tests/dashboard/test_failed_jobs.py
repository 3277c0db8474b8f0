import re

import pytest

from tests.dashboard.app import MARKUP, Charge, add_failed_job
from tests.dashboard.conftest import visiting


@pytest.fixture
def scanned(site, visitor):
    add_failed_job(site, "a", group="tenant-7")
    add_failed_job(site, "b", text="out of stock", ago=7200, uses={"batch": {"id": "b-1"}})
    add_failed_job(site, "c", "KeyError", "'vat'", queue="mail", job="shop.SendMail")
    assert "Found 3 failed jobs." in visitor.submit("/failed/scan")
    return visitor


def ids(visitor):
    return sorted(re.findall(r"/failed/job\?id=([\w-]+)", visitor.html))


def left(site, queue="default-failed"):
    return sorted(body["id"] for body in site.sqs.bodies(queue))


def test_no_page_receives_a_message_until_a_scan_is_asked_for(site, visitor):
    site.sqs.configure(count_lag_s=0)
    add_failed_job(site, "a")
    for path in ("/", "/workers", "/batches", "/schedule", "/failed/job?id=a", "/failed/scan"):
        visitor.see(path)
    assert "About 1 failed job " in visitor.see("/failed")
    assert site.sqs.calls("ReceiveMessage") == 0
    visitor.submit(*visitor.forms("scan"))
    receives = site.sqs.calls("ReceiveMessage")
    assert "it broke" in visitor.see("/failed") and "Traceback" in visitor.see("/failed/job?id=a")
    assert site.sqs.calls("ReceiveMessage") == receives
    assert site.sqs.depth("default-failed")["visible"] == 1


def test_they_are_grouped_by_error_and_filtered_as_people_type(scanned):
    assert re.search("3 jobs with 2 kinds.*ValueError 2.*KeyError 1", scanned.see("/failed"))
    for query, expected in [
        ({"job": " sendmail "}, "c"),
        ({"job": "tests.*"}, "ab"),
        ({"job": "["}, ""),
        ({"error": "OUT OF"}, "b"),
        ({"error": "keyerror"}, "c"),
        ({"queue": "mail"}, "c"),
        ({"group": "tenant-7"}, "a"),
        ({"batch": "b-1"}, "b"),
        ({"since": "1 Hour"}, "ac"),
        ({"since": "99w", "job": "", "skip": "-1"}, "abc"),
    ]:
        scanned.see("/failed", **query)
        assert (scanned.status, ids(scanned)) == (200, list(expected)), query
    assert "'soon' is not a duration" in scanned.see("/failed", since="soon")
    assert scanned.status == 400


def test_an_action_takes_what_its_page_showed_and_nothing_that_failed_since(site, scanned):
    add_failed_job(site, "later")
    scanned.see("/failed", error="valueerror")
    assert "Forgot 2 jobs." in scanned.submit(*scanned.forms("forget"))
    assert (left(site), left(site, "mail-failed")) == (["later"], ["c"])
    scanned.see("/failed/job", id="c")
    assert "Retried 1 job." in scanned.submit(*scanned.forms("retry"))
    assert (left(site, "mail"), left(site, "mail-failed"), ids(scanned)) == (["c"], [], [])


def test_failures_that_share_an_id_are_shown_and_forgotten_one_by_one(site, visitor):
    add_failed_job(site, "a", text="older", ago=60)
    add_failed_job(site, "a", text="newer")
    visitor.submit("/failed/scan")
    older = re.findall(r'href="(/failed/job[^"]*)"', visitor.html)[1]
    assert "older" in visitor.see(older.replace("&amp;", "&"))
    text = visitor.submit(*visitor.forms("forget"))
    assert "Forgot 1 job." in text and "newer" in text
    assert [failure["text"] for failure in site.failures()] == ["newer"]


def test_a_queue_with_no_worker_and_no_job_class_is_shown_and_scanned(site):
    site.sqs.configure(count_lag_s=0)
    site.provision("bulk")
    add_failed_job(site, "a", queue="bulk")
    with visiting([]) as visitor:
        assert "bulk 0 0 0 1" in visitor.see("/")
        assert "Found 1 failed job." in visitor.submit("/failed/scan")


def test_a_page_from_an_earlier_scan_does_nothing(site, scanned):
    stale = scanned.forms("forget")[0]
    scanned.submit("/failed/scan")
    assert "Nothing was done" in scanned.submit(stale)
    assert "Nothing was done" in scanned.submit("/failed/forget")
    assert left(site) == ["a", "b"]


def test_a_job_is_retried_once_however_often_and_from_wherever(site, scanned):
    site.sqs.configure(count_lag_s=0)  # While the counts are too high, an unseen job stays listed.
    scanned.see("/failed/job", id="a")
    [retry] = scanned.forms("retry")
    scanned.submit(retry)
    assert "no longer in the list" in scanned.submit(retry)
    site.run("failed", "retry", "c", "--queue", "mail")
    scanned.see("/failed/job", id="c")
    assert "Retried 0 jobs. 1 could not be found." in scanned.submit(*scanned.forms("retry"))
    assert (left(site, "default"), left(site, "mail"), ids(scanned)) == (["a"], ["c"], ["b"])


def test_a_retry_that_cannot_be_sent_keeps_the_job_and_says_so(site, scanned):
    site.sqs.call("DeleteQueue", "mail")
    scanned.see("/failed/job", id="c")
    assert "Retried 0 jobs. 1 stayed" in scanned.submit(*scanned.forms("retry"))
    assert left(site, "mail-failed") == ["c"] and "c" in ids(scanned)


def test_a_scan_that_missed_some_says_so(site, visitor, monkeypatch):
    site.sqs.configure(count_lag_s=0)
    monkeypatch.setattr("sqsjobs.failed.scan.HELD_ELSEWHERE_TIMEOUT_S", 0.1)
    add_failed_job(site, "held")
    site.until(lambda: site.sqs.call("ReceiveMessage", "default-failed", VisibilityTimeout=60))
    assert "did not see every failed job" in visitor.submit("/failed/scan")


def test_a_job_that_another_reader_holds_stays_in_the_list(site, scanned, monkeypatch):
    monkeypatch.setattr("sqsjobs.failed.scan.HELD_ELSEWHERE_TIMEOUT_S", 0.1)
    site.sqs.configure(rough=True, settle_s=0, count_lag_s=0, false_empty_rate=0)
    site.sqs.call("ReceiveMessage", "mail-failed", VisibilityTimeout=60)
    add_failed_job(site, "later", queue="mail")
    scanned.see("/failed/job", id="c")
    text = scanned.submit(*scanned.forms("retry"))
    assert "Retried 0 jobs. 1 could not be found. The scan did not see every failed job" in text
    assert ids(scanned) == ["a", "b", "c"]


def test_only_the_dashboards_own_queues_are_scanned(site):
    add_failed_job(site, "a")
    with visiting(["nowhere"]) as visitor:
        assert "Not shown: the queue nowhere" in visitor.submit("/failed/scan")
    assert site.sqs.calls("ReceiveMessage") == 0


def test_secrets_are_masked_and_so_is_whatever_the_class_does_not_know(site, visitor):
    charge = f"{Charge.__module__}.Charge"
    add_failed_job(
        site, "known", job=charge, data={"token": "hunter2", "note": "rent", "old": "hunter2"}
    )
    add_failed_job(site, "unknown", job="shop.Gone", data={"password": "hunter2"})
    visitor.submit("/failed/scan")
    assert "hunter2" not in visitor.html
    text = visitor.see("/failed/job", id="known")
    assert '"token": "**********", "note": "rent"' in text and "hunter2" not in visitor.html
    assert '"password": "**********"' in visitor.see("/failed/job", id="unknown")


def test_what_a_message_says_stays_text(site, visitor):
    odd = f"{MARKUP}\x1b[2J\u202e"
    add_failed_job(
        site, odd, odd, odd, job=odd, group=odd, data={odd: 1}, uses={"batch": {"id": odd}}
    )
    for text in (
        visitor.submit("/failed/scan"),
        visitor.see("/failed", error=odd, type=odd, job="", queue=""),
        visitor.see("/failed/job", id=odd),
    ):
        assert f"{MARKUP}\\x1b[2J\\u202e" in text
    assert "<img src=x" not in visitor.html
    assert "Forgot 1 job." in visitor.submit(*visitor.forms("forget"))


def test_a_long_list_comes_in_pages(site, visitor):
    for number in range(130):
        add_failed_job(site, f"job-{number}")
    visitor.submit("/failed/scan")
    first, [more] = ids(visitor), re.findall(r'class="more" href="([^"]*)"', visitor.html)
    visitor.see(more.replace("&amp;", "&"))
    assert len(first) == 100 and len({*first, *ids(visitor)}) == 130
    assert "Retried 130 jobs." in visitor.submit(visitor.forms("retry")[0])
    assert (site.sqs.size(), site.sqs.size("default-failed")) == (130, 0)
