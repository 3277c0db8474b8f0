"""With this folder on PYTHONPATH, a process can neither look up nor reach any other machine.

Python raises these audit events before it acts, so the error comes before anything is sent.
"""

import sys

LOOKUPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")
SENDS = ("socket.connect", "socket.sendto", "socket.sendmsg")


def refuse_other_hosts(event, arguments):
    if event in LOOKUPS:
        host = arguments[0]
    elif event in SENDS and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", "::1", "localhost"):
        raise RuntimeError(f"This test may use only loopback, and not {host}.")


sys.addaudithook(refuse_other_hosts)
