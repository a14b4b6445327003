"""Does this trained PyTorch model compute belief propagation?

Each command of the command line is a function of the same name here. Exports load on first use,
so importing the package imports neither torch nor SymPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bpverify.bridge.specification import load_specification as load_specification
    from bpverify.checks.claims import claims as claims
    from bpverify.checks.demo import demo as demo
    from bpverify.checks.derive.derive import derive as derive
    from bpverify.checks.derive.derive import derive_all as derive_all
    from bpverify.checks.proofs.audit import proofs as proofs
    from bpverify.checks.sweep import verify_all as verify_all
    from bpverify.checks.verification import Verification as Verification
    from bpverify.checks.verify import verify as verify
    from bpverify.core.errors import InputError as InputError
    from bpverify.core.result import Result as Result
    from bpverify.core.result import Verdict as Verdict
    from bpverify.models.construction import construct as construct
    from bpverify.models.expectation import expectation as expectation
    from bpverify.models.gather_update import GatherUpdate as GatherUpdate
    from bpverify.models.recipes import train as train
    from bpverify.models.tasks import Task as Task
    from bpverify.report.assertions import assert_certified as assert_certified
    from bpverify.report.assertions import assert_holds as assert_holds

_EXPORTS = {
    "GatherUpdate": "models.gather_update",
    "Verification": "checks.verification",
    "assert_certified": "report.assertions",
    "assert_holds": "report.assertions",
    "construct": "models.construction",
    "demo": "checks.demo",
    "derive": "checks.derive.derive",
    "derive_all": "checks.derive.derive",
    "expectation": "models.expectation",
    "load_specification": "bridge.specification",
    "train": "models.recipes",
    "verify": "checks.verify",
    "verify_all": "checks.sweep",
    "InputError": "core.errors",
    "Result": "core.result",
    "Task": "models.tasks",
    "Verdict": "core.result",
    "claims": "checks.claims",
    "proofs": "checks.proofs.audit",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> object:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
