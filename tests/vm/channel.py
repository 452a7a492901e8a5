"""Lines of JSON over a socket to QEMU, as both its monitor and the guest's agent speak them."""

import json
import socket
import time
from typing import Any

from host import Failure

Message = dict[str, Any]


class Closed(Failure):
    """QEMU has ended."""


class Channel:
    def __init__(self) -> None:
        self._socket, self.far_end = socket.socketpair()
        self._received = b""

    def send(self, **message: Any) -> None:
        self._socket.settimeout(60)
        try:
            self._socket.sendall(json.dumps(message).encode() + b"\n")
        except OSError as error:
            raise Failure(f"QEMU takes no more: {error}") from error

    def receive(self, deadline: float, awaited: str) -> Message:
        """The deadline is by time.monotonic()."""
        while b"\n" not in self._received:
            self._socket.settimeout(max(deadline - time.monotonic(), 0.001))
            try:
                more = self._socket.recv(1 << 16)
            except TimeoutError:
                raise Failure(f"timed out waiting for {awaited}") from None
            except ConnectionResetError:
                more = b""
            if not more:
                raise Closed(f"QEMU ended during the wait for {awaited}")
            self._received += more
        line, self._received = self._received.split(b"\n", 1)
        return dict(json.loads(line))

    def close(self) -> None:
        self._socket.close()
