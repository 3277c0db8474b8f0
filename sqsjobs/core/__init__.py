"""The dispatch core, which every runtime calls.

A job leaves through `send` (or `bulk`), and comes back through `process`:
`decode`, `run`, `decide`, `settle`.
"""
