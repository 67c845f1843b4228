"""Progress on standard error: one line that changes on a terminal, a few lines in a log."""

import time
from typing import Self

from rich.console import Console
from rich.live import Live
from rich.text import Text

_LOG_EVERY_SECONDS = 3


class StatusLine:
    def __init__(self) -> None:
        self._console = Console(
            stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._logged, self._next_log = "", 0.0

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def note(self, text: str) -> None:
        self._console.print(text)

    def show(self, line: str) -> None:
        if self._console.is_terminal:
            self._live.update(Text(line), refresh=True)
        elif line != self._logged and time.monotonic() >= self._next_log:
            self._logged, self._next_log = line, time.monotonic() + _LOG_EVERY_SECONDS
            self.note(line)
