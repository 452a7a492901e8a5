"""One QEMU process, and its monitor."""

import subprocess
import time
from pathlib import Path
from typing import Any, TextIO

from channel import Channel, Message
from host import Failure

KERNEL_OPTIONS = "root=/dev/vda rootfstype=ext4 rw console=ttyS0 quiet panic=-1 mitigations=off usb_storage.delay_use=0"


class Qemu:
    """It starts paused, with no USB devices. The guest's console goes to the log."""

    def __init__(self, image: Path, root: Path, log: TextIO, snapshot: str | None) -> None:
        self.agent = Channel()
        self._monitor = Channel()
        self._events: list[Message] = []
        monitor, agent = self._monitor.far_end, self.agent.far_end
        command: list[str | Path] = [
            *("setpriv", "--pdeathsig", "KILL", "qemu-system-x86_64"),
            *("-machine", "q35,sata=off,smbus=off", "-accel", "tcg", "-smp", "1", "-m", "1024"),
            *("-nodefaults", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot", "-S"),
            *("-kernel", image / "kernel", "-initrd", image / "initrd", "-append", KERNEL_OPTIONS),
            *("-drive", f"file={root},format=qcow2,if=virtio,cache=unsafe"),
            *("-device", "virtio-rng-pci", "-device", "qemu-xhci,p2=15,p3=15"),
            *("-device", "vmgenid"),  # so that no two resumed guests draw the same random numbers
            *("-chardev", f"socket,id=monitor,fd={monitor.fileno()}", "-mon", "monitor,mode=control"),
            *("-chardev", f"socket,id=agent,fd={agent.fileno()}"),
            *("-device", "virtio-serial-pci", "-device", "virtserialport,chardev=agent,name=agent"),
            *(("-loadvm", snapshot) if snapshot else ()),
        ]
        with monitor, agent:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, pass_fds=(monitor.fileno(), agent.fileno())
            )
        try:
            self._monitor.receive(time.monotonic() + 60, "QEMU's greeting")
            self.execute("qmp_capabilities")
        except BaseException:
            self.kill()
            raise

    def execute(self, command: str, arguments: Message | None = None) -> Any:
        self._monitor.send(execute=command, arguments=arguments or {})
        deadline = time.monotonic() + 60
        while "event" in (reply := self._monitor.receive(deadline, command)):
            self._events.append(reply)
        if "error" in reply:
            raise Failure(f"{command}: {reply['error']['desc']}")
        return reply["return"]

    def await_event(self, name: str, timeout: float, **data: Any) -> None:
        deadline = time.monotonic() + timeout
        while True:
            event = self._events.pop(0) if self._events else self._monitor.receive(deadline, name)
            if event["event"] == name and data.items() <= event.get("data", {}).items():
                return

    def await_end(self) -> None:
        self._process.wait(60)

    def kill(self) -> None:
        """What the agent had sent can still be read."""
        self._process.kill()
        self._process.wait()
        self._monitor.close()
