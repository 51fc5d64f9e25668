"""Stops a supervisor's processes when the supervisor itself is killed.

It runs as a script on the standard library alone. Each line of its input is the JSON list of what
is running now; the input ends when the supervisor does, however that comes about.
"""

import json
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

GRACE_SECONDS = 8
# A chain that is killed while it saves loses its state.
VITAL_GRACE_SECONDS = 60


def is_running(pid: int) -> bool:
    with suppress(OSError):
        # An orphan stays a zombie where the first process reaps nothing, as in many containers.
        if Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z"):
            return False
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def send(pid: int, *signals: int) -> None:
    with suppress(OSError):
        for number in signals:
            os.killpg(pid, number)


def main() -> None:
    running = []
    for line in sys.stdin:
        with suppress(ValueError):  # The last line may be cut short.
            running = json.loads(line)
    for pid, stop_signal, _, _ in running:
        send(pid, stop_signal, signal.SIGCONT)
    began = time.monotonic()
    for pid, _, vital, pid_file in sorted(running, key=lambda process: process[2]):
        deadline = began + (VITAL_GRACE_SECONDS if vital else GRACE_SECONDS)
        while is_running(pid) and time.monotonic() < deadline:
            time.sleep(0.05)
        if overdue := is_running(pid):
            send(pid, signal.SIGKILL)
        if not (overdue and vital):
            Path(pid_file).unlink(missing_ok=True)


if __name__ == "__main__":
    main()
