"""The long-poll worker: one asyncio supervisor, which runs no job, and its job processes.

A message passes through these parts, which `supervisor` joins:

| Part | What it does with the message |
|---|---|
| `poller` | Receives it |
| `leases` | Keeps it hidden from other workers, from then until it is deleted or handed back |
| `buffer` | Holds it until its turn |
| `pool` | Gives it to a job process |
| `completer` | Sends its next state, and then deletes it or hides it |

Each part is given its clock and its I/O, so that its rules can be tested alone. `start` sets them
up, along with what runs beside them: `background`, `heartbeat`, `health` and `protection`.
"""
