"""SDKs default to public hosts. After `confine`, this process can reach none."""

import sys

LOOPBACK = "127.0.0.1"


def confine():
    sys.addaudithook(_refuse_other_hosts)


def _refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in (LOOPBACK, LOOPBACK.encode()):
        raise PermissionError(f"the SDK looked up {arguments[0]}")
    if event == "socket.connect" and arguments[1][0] != LOOPBACK:
        raise PermissionError(f"the SDK called {arguments[1]}")
