"""The job process: a child process in which jobs run. Both runtimes use it.

Jobs run in a child because killing a process is the only sure way to stop one.

| In the parent | |
|---|---|
| `held_job` | What the parent knows about one message that it holds |
| `job_process` | Its handle on a child: it times each job, interrupts it, and kills the child |
| `blame` | What becomes of each job when a child has died or been killed |
| `launch` | Starting and killing the operating system's process |

| In the child | |
|---|---|
| `child` | Its threads, which take each message through the core |
| `run_handle` | One job's link to the parent, and how an error is raised inside the job |

`frames` lists the messages that the two exchange.
"""
