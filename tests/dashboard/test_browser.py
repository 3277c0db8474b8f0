"""In headless Chromium, against the real command and a real worker."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from sqsjobs import batch, dispatch_many
from tests.dashboard.app import MARKUP, Charge, add_failed_job
from tests.dashboard.conftest import address_of, visiting
from tests.support.app import Scripted

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

pytestmark = pytest.mark.skipif(
    not CHROMIUM, reason="Chromium is not installed (see .ci/setup-browser.sh)"
)
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def page(browser):
    """Fails the test at a script error, a blocked asset or a request to a second origin."""
    with browser.new_context() as context:
        page = context.new_page()
        errors = []
        origins = set()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog.message))
        page.on("console", lambda line: "ERR_CONN" in line.text or errors.append(line.text))
        page.on("request", lambda request: origins.add(request.url.split("/")[2]))
        yield page
    assert (errors, len(origins)) == ([], 1)


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def test_an_operator_finds_a_failure_pauses_its_queue_and_retries_it(stored_site, page):
    site = stored_site
    site.sqs.configure(count_lag_s=0)
    site.set(SQSJOBS_APP="tests.dashboard.app")
    dispatch_many([*[Scripted()] * 20, *[Charge(token="hunter2", note=MARKUP)] * 3])
    server = site.start("dashboard", "--port", 0)
    assert site.work("--max-jobs", 23).wait() == 0
    worker = site.work()
    page.goto(address_of(site, server))
    expect(page.locator("#jobs tr", has_text="Scripted").locator(".num").first).to_have_text("20")
    assert page.locator("#throughput rect.done").first.bounding_box()["height"] > 0

    press(page, "Pause")
    expect(page.locator("#queues")).to_contain_text("paused")
    site.until(lambda: "is paused" in worker.output)

    page.locator("#queues").get_by_role("link", name="3").click()
    press(page, "Scan now")
    expect(page.get_by_role("heading", name="ConnectionError 3")).to_be_visible()
    page.get_by_role("link", name="Charge").first.click()
    expect(page.locator("#traceback")).to_contain_text(f"no answer about {MARKUP}")
    expect(page.locator("#payload")).to_contain_text('"token": "**********"')
    assert "hunter2" not in page.content()
    press(page, "Retry")
    expect(page.get_by_role("status")).to_have_text("Retried 1 job.")

    press(page, "Forget 2")
    press(page, "Go back")
    assert site.sqs.size("default-failed") >= 2
    press(page, "Forget 2")
    press(page, "Forget for good")
    expect(page.get_by_role("status")).to_have_text("Forgot 2 jobs.")

    page.get_by_role("link", name="Overview").click()
    press(page, "Resume")
    site.until(lambda: any(line.get("outcome") == "failed" for line in worker.lines))
    assert site.sqs.size("default-failed") == 1
    page.get_by_role("link", name="Workers").first.click()
    expect(page.get_by_role("row", name=f"pid {worker.process.pid}")).to_be_visible()


def test_a_live_page_follows_the_queue_and_says_when_it_cannot(site, page):
    site.sqs.configure(count_lag_s=0)
    page.clock.install()
    waiting = page.locator(".tiles > div", has_text="Waiting").locator("dd").first
    with visiting(["default"]) as visitor:
        page.goto(str(visitor.base_url))
        expect(waiting).to_have_text("0")
        dispatch_many([Scripted()] * 2)
        page.clock.fast_forward(5000)
        expect(waiting).to_have_text("2")
    page.clock.fast_forward(5000)
    expect(page.locator("#live-status")).to_have_text("Out of date")
    expect(waiting).to_have_text("2")


def test_a_batch_is_cancelled_after_a_question(stored_site, visitor, page):
    running = batch([Scripted()] * 3, name=MARKUP).dispatch()
    page.goto(str(visitor.base_url.join("batches")))
    press(page, "Cancel")
    expect(page.get_by_role("dialog")).to_contain_text(f"Cancel {MARKUP}?")
    assert not running.cancelled
    press(page, "Cancel the batch")
    expect(page.get_by_role("row", name=running.id)).to_contain_text("cancelling")
    assert running.cancelled


def test_every_page_fits_a_phone_whatever_the_names(stored_site, visitor, page):
    add_failed_job(stored_site, "a", "E" * 200, "x" * 2000, job="J" * 250, group="g" * 128)
    batch([Scripted()], name="B" * 200).dispatch()
    visitor.submit("/failed/scan")
    page.set_viewport_size({"width": 375, "height": 700})
    for path in ("", "failed", "failed/job?id=a", "batches", "schedule", "workers"):
        page.goto(str(visitor.base_url.join(path)))
        expect(page).to_have_title(re.compile("sqsjobs"))
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path
