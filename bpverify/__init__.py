"""Does this trained PyTorch model compute belief propagation?

Each command of the command line is a function of the same name here. `__init__.pyi` lists the
exports. They load on first use, so importing the package imports no other package.
"""

from collections.abc import Callable
from functools import cache

from bpverify.core.result import Result, show_in_notebooks


@cache
def _exports() -> tuple[Callable[[str], object], Callable[[], list[str]], list[str]]:
    from lazy_loader import attach_stub  # the command line never asks, so `proofs` runs without it

    return attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    load, _, names = _exports()
    return names if name == "__all__" else load(name)


def __dir__() -> list[str]:
    return [*_exports()[2]]


@show_in_notebooks
def _fragment(result: Result) -> str:
    from bpverify.report.html import to_html

    return to_html(result, whole=False)
