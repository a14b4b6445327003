"""Chooses what draws a result. Each set of plots is imported on use, since most import torch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, assert_never

from bpverify.core.result import Pictures, Result

if TYPE_CHECKING:
    from bpverify.report.figures import Picture


def pictures_of(result: Result) -> Iterable[Picture]:
    """Those that its class asks for."""
    drawn: Any = result
    match result.pictures:
        case None:
            return ()
        case Pictures.AUTOMATON:
            from bpverify.report import graph_plots

            return graph_plots.automaton(drawn)
        case Pictures.BORN:
            from bpverify.report import born_plots

            return born_plots.pictures(drawn)
        case Pictures.DEMO:
            from bpverify.report import verify_plots

            return verify_plots.demo(drawn)
        case Pictures.IMPLICIT:
            from bpverify.report import graph_plots

            return graph_plots.implicit(drawn)
        case Pictures.PHASE:
            from bpverify.report import phase_plots

            return phase_plots.pictures(drawn)
        case Pictures.POSTERIORS:
            from bpverify.report import graph_plots

            return graph_plots.posteriors(drawn)
        case Pictures.SWEEP:
            from bpverify.report import verify_plots

            return verify_plots.sweep(drawn)
        case Pictures.VERIFICATION:
            from bpverify.report import verify_plots

            return verify_plots.verification(drawn)
        case other:
            assert_never(other)
