"""Makes every request to stop unwind the command, so that it cleans up and keeps its journal."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_RETRY_SECONDS = 0.05


@contextmanager
def interruptible() -> Iterator[None]:
    """SIGTERM acts as Ctrl-C. One that lands in a finaliser, where Python drops it, is repeated."""

    def repeat(dropped: Any) -> None:
        if dropped.exc_type is KeyboardInterrupt:
            threading.Timer(_RETRY_SECONDS, _thread.interrupt_main, [signal.SIGTERM]).start()
        else:
            hook(dropped)

    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    hook, sys.unraisablehook = sys.unraisablehook, repeat
    try:
        yield
    finally:
        sys.unraisablehook = hook
        signal.signal(signal.SIGTERM, handler)
