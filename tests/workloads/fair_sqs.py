"""The SQS stand-in with an idealized fair queue: the tenant that has been served least goes next.

SQS does likewise only for a tenant that it has found to be noisy, by thresholds that it calls
approximate. So this shows that every message names its tenant, and not how soon SQS reacts.
"""

import asyncio
from collections import Counter, defaultdict, deque
from functools import partial

from tests.support import sqs_sim


class FairLine:
    def __init__(self):
        self.lines, self.served = defaultdict(deque), Counter()

    def __len__(self):
        return sum(map(len, self.lines.values()))

    def append(self, message):
        self.lines[message.system.get("MessageGroupId")].append(message)

    def popleft(self):
        tenant = min(filter(self.lines.get, self.lines), key=self.served.__getitem__)
        self.served[tenant] += 1
        return self.lines[tenant].popleft()


def fair(queue, *arguments):
    return queue(*arguments, ready=FairLine())


if __name__ == "__main__":
    sqs_sim.Queue = partial(fair, sqs_sim.Queue)
    asyncio.run(sqs_sim.main())
