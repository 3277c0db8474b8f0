"""The servers that the drill runs against, all on loopback, and what they really hold."""

import os
from contextlib import ExitStack

from sqsjobs import connections, failed
from sqsjobs.connections.base import dead_letter_name
from sqsjobs.testing.aws import moto_server
from tests.chaos import jobs
from tests.chaos.proxy import Proxy
from tests.chaos.recording_sqs import RecordingStandIn
from tests.support import servers
from tests.support.loopback import LOOPBACK_ONLY
from tests.support.site import Site


class Services(ExitStack):
    """The queue's server and the store. Faults are set on `queue_server` and `store_proxy`.

    Only the workers reach the store through its proxy. If the drill's own dispatches met the
    store's faults, it would have to repeat them, and a rerun could then be its own doing.
    """

    def start(self, connection, store, folder, rough):
        """Start the servers, create the queues, and point this process and its workers at them."""
        os.environ.update(LOOPBACK_ONLY, TEST_FOLDER=str(folder))
        self._uses_sqs = connection == "sqs"
        self._sqs = self.enter_context(RecordingStandIn(latency_ms=2))
        self._sqs.configure(rough=rough, settle_s=0)
        self.site = self.enter_context(Site(self._sqs, folder, os.environ.__setitem__))
        self.site.set(SQSJOBS_APP=jobs.__name__)
        urls = {name: self._start_server(name) for name in {connection, store} - {"sqs"}}

        if self._uses_sqs:
            self.queues = ["default", jobs.FIFO_QUEUE]
            self.queue_server = self._sqs
        else:
            self.queues = ["default"]
            self.queue_server = self.enter_context(Proxy(urls[connection], carries_messages=True))
            self.site.set(SQSJOBS_CONNECTION=self.queue_server.url)

        self.store_proxy = self.enter_context(Proxy(urls[store]))
        self.site.set(**_store_variables(store, urls[store]))
        self.site.provision(*self.queues)
        self.worker_environment = os.environ | _store_variables(store, self.store_proxy.url)

    def count_messages(self):
        """Return how many messages are on the queues, whether visible, held or delayed."""
        if self._uses_sqs:
            # SQS's own counts lag, so this asks the stand-in for the truth, for all queues at once.
            depths = self._sqs.stats()["queues"]
            return sum(sum(depths[queue].values()) for queue in self.queues)
        info = connections.get().describe("default")
        return info.visible + info.in_flight + info.delayed

    def failed_keys(self):
        """Return the keys of the jobs on the dead-letter queues."""
        if self._uses_sqs:
            # A scan by receives can miss messages, so this too asks the stand-in.
            return {
                body["data"]["key"]
                for queue in self.queues
                for body in self._sqs.bodies(dead_letter_name(queue))
            }

        def scan():
            # A sweep that was killed hides the records that it held until its leases end.
            found = failed.find(queue=self.queues)
            return [found] if found.complete else None

        [found] = self.site.until(scan, 600)
        return {job.data["key"] for job in found}

    def _start_server(self, name):
        start = {"dynamodb": moto_server, "postgres": servers.postgres, "redis": servers.redis}
        return self.enter_context(start[name]())


def _store_variables(store, url):
    if store == "dynamodb":
        return {"SQSJOBS_STORE": "chaos", "AWS_ENDPOINT_URL_DYNAMODB": url}
    return {"SQSJOBS_STORE": url}
