"""Does this trained PyTorch model compute belief propagation?

Each command of the command line is a function of the same name here. Exports load on first use,
so importing the package imports neither torch nor SymPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bpverify.bridge.specification import load_specification as load_specification
    from bpverify.checks.born.check import born as born
    from bpverify.checks.born.measurement import Noise as Noise
    from bpverify.checks.claims.ledger import claims as claims
    from bpverify.checks.derive.derive import derive as derive
    from bpverify.checks.derive.derive import derive_all as derive_all
    from bpverify.checks.head.audit import head as head
    from bpverify.checks.head.samplers import check_sampler as check_sampler
    from bpverify.checks.logic.classify import logic_classify as logic_classify
    from bpverify.checks.logic.compile import logic_compile as logic_compile
    from bpverify.checks.logic.equiv import logic_equiv as logic_equiv
    from bpverify.checks.logic.extract import logic_extract as logic_extract
    from bpverify.checks.logic.run import logic_run as logic_run
    from bpverify.checks.logic.turing import logic_turing as logic_turing
    from bpverify.checks.modules.rules import bound_rule as bound_rule
    from bpverify.checks.networks.hallucinations import hallucinations as hallucinations
    from bpverify.checks.networks.implicit import implicit as implicit
    from bpverify.checks.networks.infer import infer as infer
    from bpverify.checks.phase.bench import phase_bench as phase_bench
    from bpverify.checks.phase.check import phase_check as phase_check
    from bpverify.checks.proofs.audit import proofs as proofs
    from bpverify.checks.verify.demo import demo as demo
    from bpverify.checks.verify.job import verify as verify
    from bpverify.checks.verify.outcome import Verification as Verification
    from bpverify.checks.verify.sweep import verify_all as verify_all
    from bpverify.checks.verify.training import train as train
    from bpverify.core.errors import InputError as InputError
    from bpverify.core.result import Result as Result
    from bpverify.core.result import Verdict as Verdict
    from bpverify.models.born.sampled_attention import SampledAttention as SampledAttention
    from bpverify.models.construction import construct as construct
    from bpverify.models.expectation import expectation as expectation
    from bpverify.models.gather_update.layer import GatherUpdate as GatherUpdate
    from bpverify.models.head.decoding import Decoding as Decoding
    from bpverify.models.head.decoding import beam_search as beam_search
    from bpverify.models.logic.transformer import LogicTransformer as LogicTransformer
    from bpverify.models.message_passing.module import MessagePassing as MessagePassing
    from bpverify.models.message_passing.tokens import NetworkTokens as NetworkTokens
    from bpverify.models.networks.builder import NetworkBuilder as NetworkBuilder
    from bpverify.models.networks.graph import Schedule as Schedule
    from bpverify.models.networks.reading import read_network as read_network
    from bpverify.models.networks.transformer import NetworkTransformer as NetworkTransformer
    from bpverify.models.networks.transformer import compile_network as compile_network
    from bpverify.models.phase.attention import PhaseAttention as PhaseAttention
    from bpverify.models.phase.cells import Cell as Cell
    from bpverify.models.phase.transformer import PhaseBlock as PhaseBlock
    from bpverify.models.phase.transformer import PhaseClassifier as PhaseClassifier
    from bpverify.models.phase.transformer import PhaseTransformer as PhaseTransformer
    from bpverify.models.tasks.networks import network_task as network_task
    from bpverify.models.tasks.sequences import sequence_task as sequence_task
    from bpverify.models.tasks.task import Mechanism as Mechanism
    from bpverify.models.tasks.task import Task as Task
    from bpverify.report.assertions import assert_certified as assert_certified
    from bpverify.report.assertions import assert_holds as assert_holds
    from bpverify.report.born_plots import plot_born as plot_born
    from bpverify.report.html import write_report as write_report
    from bpverify.report.phase_plots import plot_phase as plot_phase

_EXPORTS = {
    "write_report": "report.html",
    "born": "checks.born.check",
    "Noise": "checks.born.measurement",
    "head": "checks.head.audit",
    "check_sampler": "checks.head.samplers",
    "Decoding": "models.head.decoding",
    "beam_search": "models.head.decoding",
    "SampledAttention": "models.born.sampled_attention",
    "plot_born": "report.born_plots",
    "GatherUpdate": "models.gather_update.layer",
    "Verification": "checks.verify.outcome",
    "assert_certified": "report.assertions",
    "assert_holds": "report.assertions",
    "bound_rule": "checks.modules.rules",
    "construct": "models.construction",
    "demo": "checks.verify.demo",
    "derive": "checks.derive.derive",
    "derive_all": "checks.derive.derive",
    "expectation": "models.expectation",
    "load_specification": "bridge.specification",
    "train": "checks.verify.training",
    "verify": "checks.verify.job",
    "verify_all": "checks.verify.sweep",
    "InputError": "core.errors",
    "Mechanism": "models.tasks.task",
    "Result": "core.result",
    "Task": "models.tasks.task",
    "Verdict": "core.result",
    "claims": "checks.claims.ledger",
    "proofs": "checks.proofs.audit",
    "infer": "checks.networks.infer",
    "hallucinations": "checks.networks.hallucinations",
    "implicit": "checks.networks.implicit",
    "NetworkBuilder": "models.networks.builder",
    "Schedule": "models.networks.graph",
    "read_network": "models.networks.reading",
    "sequence_task": "models.tasks.sequences",
    "network_task": "models.tasks.networks",
    "NetworkTransformer": "models.networks.transformer",
    "MessagePassing": "models.message_passing.module",
    "NetworkTokens": "models.message_passing.tokens",
    "compile_network": "models.networks.transformer",
    "logic_classify": "checks.logic.classify",
    "logic_compile": "checks.logic.compile",
    "logic_equiv": "checks.logic.equiv",
    "logic_extract": "checks.logic.extract",
    "logic_run": "checks.logic.run",
    "logic_turing": "checks.logic.turing",
    "LogicTransformer": "models.logic.transformer",
    "phase_bench": "checks.phase.bench",
    "phase_check": "checks.phase.check",
    "PhaseAttention": "models.phase.attention",
    "Cell": "models.phase.cells",
    "PhaseBlock": "models.phase.transformer",
    "PhaseClassifier": "models.phase.transformer",
    "PhaseTransformer": "models.phase.transformer",
    "plot_phase": "report.phase_plots",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> object:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
