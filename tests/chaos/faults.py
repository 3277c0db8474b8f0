"""When the queue and the store misbehave. Each function here runs on a thread of its own."""

import random
import time

from sqsjobs._util import clock
from sqsjobs.stores.guard import TIME_LIMIT_S
from tests.support.ledger import note

# The queue has these faults for as long as jobs are being dispatched. The last two are SQS's alone.
QUEUE_FAULT_RATES = {
    "error_rate": 0.05,
    "lost_reply_rate": 0.02,
    "entry_fail_rate": 0.05,
    "duplicate_rate": 0.01,
}

# The shortest time that each of the store's faults lasts. A hang must outlast a request's limit.
STORE_FAULT_SECONDS = {"hanging": TIME_LIMIT_S + 0.2, "refusing": 0.7, "down": 0.3}


def cause_queue_outage(queue_server, after, seconds):
    """Wait, and then have the queue's server drop every connection for a while."""
    time.sleep(after)
    began_at = clock.now()
    queue_server.configure(down=True)
    time.sleep(seconds)
    queue_server.configure(down=False)
    note("outage ended", began_at=began_at)


def cause_store_faults(store_proxy, seconds, seed):
    """Have the store hang, refuse and go down, at random times over about `seconds`.

    Each fault comes at least once. A longer drill has more of them, and they last longer.
    """
    generator = random.Random(seed)
    rounds = max(int(seconds / 25), 1)
    faults = list(STORE_FAULT_SECONDS) * rounds
    generator.shuffle(faults)
    share = seconds / len(faults)
    for fault in faults:
        time.sleep(generator.uniform(0, share * 0.8))
        store_proxy.configure(**{fault: True})
        time.sleep(max(generator.uniform(0, share * 0.6), STORE_FAULT_SECONDS[fault]))
        store_proxy.configure(**{fault: False})
