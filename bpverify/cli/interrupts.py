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
    """SIGTERM acts as Ctrl-C, and so does SIGHUP unless it is ignored, as under `nohup`.

    One that lands in a finaliser, where Python drops it, is repeated.
    """

    def repeat(dropped: Any) -> None:
        if dropped.exc_type is KeyboardInterrupt:
            threading.Timer(_RETRY_SECONDS, _thread.interrupt_main, [signal.SIGTERM]).start()
        else:
            hook(dropped)

    stops = [signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        stops.append(signal.SIGHUP)
    handlers = {each: signal.signal(each, signal.default_int_handler) for each in stops}
    hook, sys.unraisablehook = sys.unraisablehook, repeat
    try:
        yield
    finally:
        sys.unraisablehook = hook
        for each, handler in handlers.items():
            signal.signal(each, handler)
