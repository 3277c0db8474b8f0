import json
import logging
import math

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sqsjobs import Job, testing
from sqsjobs._util import clock
from sqsjobs.connections.base import SendEntry
from sqsjobs.core.definition.options import Options
from sqsjobs.core.execute import control_flow
from sqsjobs.core.execute.decide import decide
from sqsjobs.core.execute.outcomes import Done, Failed, Released, Retry
from sqsjobs.core.message.envelope import Envelope
from sqsjobs.errors import JobTimeout, PayloadError
from sqsjobs.testing.fakes import deliver

seeded = settings(
    derandomize=True, deadline=None, max_examples=300, suppress_health_check=list(HealthCheck)
)


class Anything(Job):
    job_name = "anything"
    value: object = None

    def handle(self): ...


def trees(leaves):
    return st.recursive(
        leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=8
    )


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
packed = st.dictionaries(st.sampled_from(["text", "zip", "key", "object"]), st.text("AQ=/e1"))
envelopes = st.builds(
    lambda name, rest: json.dumps({"job": name} | rest),
    st.sampled_from(["anything", "other"]),
    st.dictionaries(
        st.sampled_from([*Envelope.model_fields, "copy", "model_config", "extra"]),
        trees(scalars) | packed | st.integers(0, 3),
        max_size=3,
    ),
)
deep = st.integers(190, 260).map(
    lambda depth: '{"job": "other", "data": {"value": ' + "[" * depth + "]" * depth + "}}"
)


@seeded
@given(st.text(min_size=1) | trees(scalars).map(json.dumps) | envelopes | deep)
def test_any_body_gives_an_outcome(caplog, body):
    caplog.set_level(logging.CRITICAL, "sqsjobs")
    with testing.fake() as jobs:
        queues = jobs.connection
        queues.send("default", [SendEntry(body)])
        [message] = queues.receive("default", limit=1, wait=0, lease=60)
        deliver(message, queues)
        clock.offset = 1e12
        later = queues.receive("default", limit=9, wait=0, lease=60)
        failed = queues.receive("default-failed", limit=9, wait=0, lease=60)
        assert len(later + failed) == 1 or json.loads(body)["job"] == "anything"
        for each in later + failed:
            assert each.body.isascii() and Envelope.parse(each.body).id


@seeded
@given(trees(scalars | st.binary() | st.tuples(st.integers()) | st.dates()))
def test_any_value_comes_back_the_same_or_is_refused(value):
    with testing.fake() as jobs:
        try:
            Anything(value=value).dispatch()
        except PayloadError:
            assert any(kind in repr(value) for kind in ("(", "$"))  # a tuple, a date or a tag
        else:
            assert repr(jobs.dispatched()[0].value) == repr(value)


delays = st.floats(0, 1e7)
options = st.builds(
    Options,
    tries=st.integers(1, 6),
    backoff=st.lists(delays, max_size=3).map(tuple),
    retry_for=st.none() | st.floats(1, 1e7),
    max_releases=st.integers(0, 4),
)
faults = st.sampled_from([ValueError(), JobTimeout(), SystemExit()])
happenings = (
    faults
    | st.builds(control_flow.TryAgain, st.none() | delays, faults)
    | st.builds(control_flow.Release, delays)
    | st.builds(control_flow.Wait, delays)
    | st.builds(control_flow.Unrecognized, faults)
    | st.sampled_from([None, control_flow.Delete(), control_flow.Fail(ValueError())])
)


@seeded
@given(options, st.lists(happenings, max_size=20))
def test_decide_spends_only_failures_and_keeps_every_bound(options, story):
    envelope, now, spent = Envelope(id="a", job="b", data={"x": 1}, extra=2), 1e9, 0
    for happened in story:
        before = envelope.dump()
        outcome = decide(happened, options, envelope, now, now)
        assert envelope.dump() == before
        assert outcome[0] == decide(happened, options, envelope, now, now)[0]
        assert isinstance(outcome, Done) == isinstance(happened, control_flow.Delete | None)
        waiting = isinstance(
            happened, control_flow.Wait | control_flow.Release | control_flow.Unrecognized
        )
        if isinstance(outcome, Done | Failed):
            assert type(happened) is not control_flow.Wait
            return
        spent += not waiting
        envelope = outcome.envelope
        assert isinstance(outcome, Released if waiting else Retry)
        assert (envelope.id, envelope.data, envelope.extra) == ("a", {"x": 1}, 2)
        assert envelope.failures == spent < options.tries
        assert envelope.releases <= options.max_releases
        assert envelope.due_at >= now + (getattr(happened, "delay", 0) or 0)
        if not waiting:
            assert envelope.due_at <= envelope.first_run_at + (options.retry_for or math.inf)
        now = envelope.due_at


@seeded
@given(st.text(), st.integers(0, 10**6))
def test_the_default_backoff_doubles_from_a_second_to_an_hour(id, failures):
    envelope = Envelope(id=id[:256], job="b", failures=failures)
    delay = decide(ValueError(), Options(tries=None), envelope, 0, 0).envelope.due_at
    full = min(2 ** min(failures, 20), 3600)
    assert 0.75 * full <= delay <= full
