"""The way from a received message to its outcome. Start reading at `process.py`.

| Step | Module | What it does |
|---|---|---|
| 1 | `decode` | Reads the message, and finds the job's class or the reason why it cannot run |
| 2 | `run` | Runs the user's code, and returns what it raised, if anything |
| 3 | `decide` | Turns that into one of the `outcomes` |
| 4 | `settle` | Returns a `Settlement`, which the runtime's completer carries out |

`settle` uses `requeue` for a job that will run again, and `follow_ups` for one that is over.
"""
