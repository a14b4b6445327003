"""Progress of long work. Work only announces it; whoever calls decides whether it is shown."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

Advance = Callable[[float, str], None]
"""Takes the share of the work that is done, from 0 to 1, and a short status."""

Display = Callable[[str], AbstractContextManager[Advance]]
"""Shows one stage of work, given its title, for as long as the context lasts."""


@contextmanager
def silent(title: str) -> Iterator[Advance]:
    """The display that shows nothing."""
    yield lambda share, status: None


_display: ContextVar[Display] = ContextVar("display", default=silent)


def stage(title: str) -> AbstractContextManager[Advance]:
    """Announce a stage of work: `with stage("Training") as advance: advance(0.5, "loss 0.1")`."""
    return _display.get()(title)


@contextmanager
def displaying(display: Display) -> Iterator[None]:
    """Send every stage inside the context to `display`."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
