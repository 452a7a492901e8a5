"""Runs in the guest: starts the shell commands that the host sends over a virtual serial port.

Each message is a line of JSON. The host sends {job, command, stdin}, and gets {job, line} for each line that the
command prints, then {job, status, errors}. Job 0 is the agent's greeting.
"""

import base64
import json
import subprocess
import tempfile
import threading
from typing import Any

PORT = "/dev/virtio-ports/agent"

port = open(PORT, "r+b", buffering=0)
sending = threading.Lock()


def send(**message: Any) -> None:
    rest = json.dumps(message).encode() + b"\n"
    with sending:
        while rest:
            rest = rest[port.write(rest) :]


def run(job: int, command: str, stdin: str) -> None:
    with tempfile.TemporaryFile(dir="/run") as given, tempfile.TemporaryFile(dir="/run") as errors:
        given.write(base64.b64decode(stdin))
        given.seek(0)
        shell = ["bash", "-e", "-o", "pipefail", "-c", command]
        with subprocess.Popen(shell, stdin=given, stdout=subprocess.PIPE, stderr=errors) as process:
            assert process.stdout
            for line in process.stdout:
                send(job=job, line=line.decode(errors="replace").rstrip("\n"))
        errors.seek(0)
        send(job=job, status=process.returncode, errors=errors.read().decode(errors="replace"))


send(job=0, status=0, errors="")
for request in open(port.fileno(), "rb", closefd=False):
    threading.Thread(target=run, kwargs=json.loads(request), daemon=True).start()
