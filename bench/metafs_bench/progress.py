"""Says on stderr how far a benchmark has come."""

import shutil
import sys
import time


class Progress:
    """On a terminal one line is rewritten at each step; in a log each step gets a line."""

    def __init__(self, total: int) -> None:
        self.total, self.done, self.started = total, 0, time.monotonic()
        self.terminal = sys.stderr.isatty()

    def show(self, text: str) -> None:
        line = f"[{self.done + 1}/{self.total}] {text}"
        if self.done:
            left = (time.monotonic() - self.started) / self.done * (self.total - self.done)
            line += f" (about {left / 60:.0f} min left)" if left >= 90 else f" (about {left:.0f} s left)"
        width = shutil.get_terminal_size().columns - 1
        print(f"\r\033[K{line[:width]}" if self.terminal else f"{line}\n", end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self.terminal:
            print("\r\033[K", end="", file=sys.stderr, flush=True)
