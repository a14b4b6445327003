"""The engines. The first that fits a subject examines it."""

from bpverify.checks.finite.engine import Enumerating
from bpverify.checks.gather_update.engine import LayerBounding
from bpverify.checks.modules.engine import ModuleBounding
from bpverify.checks.rounds.engine import Composing
from bpverify.checks.rounds.looped import LoopedComposing
from bpverify.checks.verify.engine import Engine, Subject
from bpverify.checks.verify.searching import Searching

ENGINES: tuple[Engine, ...] = (
    LayerBounding(),
    LoopedComposing(),
    Enumerating(),
    Composing(),
    ModuleBounding(),
    Searching(),
)


def choose(subject: Subject) -> tuple[Engine, str | None]:
    """The engine, and why those before it did not fit."""
    reasons = []
    for engine in ENGINES:
        if (reason := engine.misfit(subject)) is None:
            break
        reasons.append(reason)
    return engine, "; ".join(filter(None, reasons)) or None
