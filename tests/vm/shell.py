"""Runs commands in the guest, through guest/agent.py."""

import base64
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from channel import Channel, Closed
from host import Failure

TIMEOUT = 60


@dataclass
class Job:
    command: str
    lines: list[str] = field(default_factory=list)
    errors: str = ""
    status: int | None = None

    @property
    def output(self) -> str:
        return "\n".join(self.lines)

    def __str__(self) -> str:
        return f"`{self.command}` (status {self.status}): {self.output[-1000:]} {self.errors[-1000:]}".strip()


class Shell:
    """Commands run as root, in `bash -e -o pipefail`."""

    def __init__(self, channel: Channel, note: Callable[[str], None]) -> None:
        self._channel = channel
        self._note = note
        self.greeting = Job("the agent's start")
        self._jobs = [self.greeting]

    def start(self, command: str, stdin: bytes = b"") -> Job:
        self._note(f"$ {command}")
        self._channel.send(job=len(self._jobs), command=command, stdin=base64.b64encode(stdin).decode())
        self._jobs.append(Job(command))
        return self._jobs[-1]

    def finish(self, job: Job, timeout: float = TIMEOUT) -> Job:
        deadline = time.monotonic() + timeout
        while job.status is None:
            self._receive(deadline, f"`{job.command}`")
        return job

    def await_lines(self, job: Job, count: int, timeout: float = TIMEOUT) -> None:
        deadline = time.monotonic() + timeout
        while len(job.lines) < count:
            if job.status is not None:
                raise Failure(f"ended too soon: {job}")
            self._receive(deadline, f"line {count} of `{job.command}`")

    def drain(self) -> None:
        """Takes in the last that the guest said, once QEMU has ended."""
        with contextlib.suppress(Closed):
            while True:
                self._receive(time.monotonic() + TIMEOUT, "the end of the output")
        self._channel.close()

    def _receive(self, deadline: float, awaited: str) -> None:
        message = self._channel.receive(deadline, awaited)
        job = self._jobs[message["job"]]
        if "line" in message:
            job.lines.append(message["line"])
            self._note(f"  {message['line']}")
        else:
            job.status, job.errors = message["status"], message["errors"]
            if job.status or job.errors:
                self._note(f"  status {job.status}: {job.errors.strip()}")
