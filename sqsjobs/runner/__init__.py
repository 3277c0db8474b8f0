"""A child process that runs jobs, since only a process can be killed. Both runtimes use it.

`parent.Runner` is the handle on one, `child` is what runs inside, and `channel` joins them.
"""
