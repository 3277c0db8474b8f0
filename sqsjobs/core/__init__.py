"""The core, which every runtime calls.

A job leaves through `dispatch/`: it is prepared, and then sent. Its message comes back through
`execute/`, whose `process.py` shows the whole path on one screen. `definition/` and `message/`
hold what both directions use, and `extensions.py` is where features attach.
"""
