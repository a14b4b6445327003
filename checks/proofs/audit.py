"""`proofs`: build a Lake project, replay it, and look for every fault."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from filelock import FileLock

from bpverify.bridge.audit import dojo
from bpverify.bridge.audit.build import BuildError, Message, Workspace, build, load_workspace
from bpverify.bridge.audit.graph import read_graph
from bpverify.bridge.audit.lean import UndecidedError, project_toolchain
from bpverify.bridge.audit.project import is_project
from bpverify.bridge.audit.replay import replay
from bpverify.checks.proofs import files
from bpverify.checks.proofs.declarations import Allowed, Declarations
from bpverify.checks.proofs.lockfile import LOCK_NAME, Lock, read_lock, write_lock
from bpverify.checks.proofs.meaning import Meanings, lock_faults, make_lock
from bpverify.checks.proofs.metaprograms import (
    FIXED_IN,
    Metaprogram,
    find_metaprograms,
    has_kernel_bugs,
)
from bpverify.checks.proofs.outcome import Fault, Kind, ProofsResult, Theorem, counted
from bpverify.core.errors import InputError
from bpverify.core.files import StrPath, check_writable, real_path
from bpverify.core.processes import process_threads
from bpverify.core.progress import stage
from bpverify.core.result import Finding, Verdict

_SHOWN = 5


def proofs(
    directory: StrPath = ".",
    *,
    target: Iterable[str] = (),
    lock: bool = False,
    require_lock: bool = False,
    allow_axiom: Iterable[str] = (),
    allow_implementation: Iterable[str] = (),
    allow_unbuilt: Iterable[str] = (),
    allow_metaprogram: Iterable[str] = (),
    trace: StrPath | None = None,
) -> ProofsResult:
    """Build and audit the Lake project in `directory`. Building runs the project's code.

    `target` names the libraries and executables to audit, with all that they import: by default,
    every one.
    The project is compared with its `proofs.lock`, if it has one. With `lock`, that file is written
    instead, provided that there is no fault. The `allow_` arguments are shell-style patterns for
    axioms, for definitions with `implemented_by` or `extern`, for unbuilt files, and for modules
    whose code can hand terms to the kernel; none allows `sorry`.
    `trace` names a file for the theorems' tactic steps, in LeanDojo's format.
    """
    folder = real_path(directory)
    if not folder.is_dir():
        raise InputError(f"{directory} is not a folder")
    if not is_project(folder):
        raise InputError(f"{directory} is not a Lake project: it has no lakefile.lean or .toml")
    lock_file = folder / LOCK_NAME
    if lock and require_lock:
        raise InputError("--lock rewrites the file that --require-lock checks: give only one")
    if lock:
        check_writable(lock_file)
    if require_lock and not lock_file.exists():
        raise InputError(f"{lock_file} is missing: restore it, or write it with --lock")
    locked = read_lock(lock_file) if lock_file.exists() and not lock else None
    if trace is not None:
        check_writable(trace, lock_file)
        dojo.require_lean_dojo()

    audit = _Audit(folder)
    try:
        toolchain, version = project_toolchain(folder)
        (folder / ".lake").mkdir(exist_ok=True)
        with FileLock(folder / ".lake" / "bpverify.lock"):
            with stage(f"Loading the project with Lean {version}"):
                workspace = load_workspace(folder, toolchain, version)
            if names := _listed(target):
                workspace = replace(workspace, project=workspace.project.only(names))
            workspace, warnings = audit.build(workspace)
            declarations = audit.inspect(
                workspace,
                warnings,
                *map(_matcher, (allow_axiom, allow_implementation, allow_unbuilt)),
            )
            programs = find_metaprograms(workspace.project, declarations.graph)
            if lock:
                audit.write_lock(workspace, declarations, programs)
            else:
                audit.compare(workspace, declarations, locked)
                audit.weigh_metaprograms(version, programs, locked, _matcher(allow_metaprogram))
            if trace is not None:
                audit.trace(workspace, declarations, trace)
    except BuildError as error:
        audit.faults += files.build_faults(error.errors)
    except UndecidedError as error:
        audit.doubts.append(str(error))
    return audit.result()


def _listed(names: Iterable[str]) -> list[str]:
    # A bare string would be read letter by letter, and its `*` would allow everything.
    return [names] if isinstance(names, str) else list(names)


def _matcher(patterns: Iterable[str]) -> Allowed:
    listed = _listed(patterns)
    return lambda name: any(fnmatchcase(name, pattern) for pattern in listed)


@dataclass
class _Audit:
    """What has been found so far. A fault stands even if a later stage cannot run."""

    folder: Path
    faults: list[Fault] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    theorems: tuple[Theorem, ...] = ()
    not_audited: tuple[str, ...] = ()
    broken: bool = False  # whether a target that was asked for does not build
    replayed: int = 0

    def build(self, workspace: Workspace) -> tuple[Workspace, list[Message]]:
        """The workspace without its broken targets, and the warnings."""
        with stage("Building"), process_threads() as background:
            # A script that fails to compile here fails again, with its error, when it is run.
            for script in ("Graph", "Bundles"):
                background.submit(workspace.lean.prepare, script)
            built, messages = build(workspace)
        self.faults += files.build_faults([each for each in messages if each.is_error])
        asked = workspace.project.audited
        self.not_audited = tuple(sorted(each.name for each in built.project.left_out))
        self.broken = built.project.audited != asked
        for each in (each for each in built.project.targets if each in built.project.left_out):
            why = "which does not build" if each in asked else "beyond what the others import of it"
            self.notes.append(Finding("Not audited", f"the target {each.name}, {why}"))
        return built, [each for each in messages if not each.is_error]

    def inspect(
        self,
        workspace: Workspace,
        warnings: Sequence[Message],
        axiom: Allowed,
        implementation: Allowed,
        unbuilt: Allowed,
    ) -> Declarations:
        project = workspace.project
        with stage("Collecting axioms"):
            graph = read_graph(workspace)
        declarations = Declarations(project, graph)
        self.theorems = declarations.theorems()
        self.faults += declarations.axiom_faults(axiom)
        self.faults += declarations.code_faults(implementation)
        self.faults += files.source_faults(project, graph, warnings)
        self.faults += files.unbuilt_faults(project, graph, unbuilt)
        if not self.theorems and not self.broken:
            detail = "the audit found no theorem to check"
            self.faults.append(Fault(name=self.folder.name, kind=Kind.EMPTY, detail=detail))
        if broken := next((each for each in graph.constants if each.unknown), None):
            self.doubts.append(f"{broken.name} uses {broken.unknown[0]}, which no module declares")
        if outside := files.unaudited_files(project, graph):
            self.notes.append(Finding("Not audited", _some(outside)))
        if idle := sorted(each.name for each in declarations.idle_axioms):
            self.notes.append(Finding("Under no theorem", f"the imported axioms {_some(idle)}"))

        with stage("Replaying the build through leanchecker"):
            rejections, self.replayed = replay(workspace, graph)
        self.faults += declarations.kernel_faults(rejections)
        if not rejections:
            modules = len(graph.own_modules)
            text = (
                f"leanchecker of Lean {workspace.lean.version} accepts {counted(modules, 'module')}"
            )
            cached = f" ({modules - self.replayed:,} unchanged)" if self.replayed < modules else ""
            self.notes.append(Finding("Kernel", text + cached, True))
        return declarations

    def write_lock(
        self, workspace: Workspace, declarations: Declarations, programs: list[Metaprogram]
    ) -> None:
        if self.faults or self.doubts:
            self.notes.append(Finding("Lock", f"{LOCK_NAME} was not written"))
            return
        with stage("Pinning the statements"):
            lock = make_lock(workspace, Meanings(declarations.graph))
        lock = replace(
            lock,
            metaprograms={each.module: each.pin() for each in programs},
            targets=tuple(each.name for each in workspace.project.audited if self.not_audited),
        )
        write_lock(self.folder / LOCK_NAME, lock)
        if programs:
            self.notes.append(_trusted(programs))
        self.notes.append(Finding("Lock", f"wrote {_contents(lock)} to {LOCK_NAME}", True))

    def compare(self, workspace: Workspace, declarations: Declarations, lock: Lock | None) -> None:
        if lock is None:
            self.notes.append(Finding("Lock", "none: --lock pins the statements"))
            return
        if any(fault.kind is Kind.KERNEL for fault in self.faults):
            return  # a term that the kernel rejects has no meaning to compare
        meanings = Meanings(declarations.graph)
        faults = list(lock_faults(lock, meanings, declarations))
        # A theorem that is not found may be in a target that was left out.
        unsure = any(name in lock.targets or not lock.targets for name in self.not_audited)
        unseen = [each.name for each in faults if unsure and each.kind is Kind.DELETED]
        self.faults += (each for each in faults if not (unsure and each.kind is Kind.DELETED))
        if unseen:
            advice = "" if self.broken else ": give the same --target options as --lock was given"
            self.doubts.append(
                f"{LOCK_NAME} has {counted(len(unseen), 'theorem')} that the audited targets lack "
                f"({_some(unseen)}){advice}"
            )
        if lock.lean != workspace.lean.version:
            self.doubts.append(
                f"{LOCK_NAME} assumes the definitions of Lean {lock.lean}, not those of "
                f"{workspace.lean.version}: run with --lock, and review the difference"
            )
        elif not faults:
            self.notes.append(Finding("Lock", f"{_contents(lock)} unchanged", True))
        if new := meanings.theorems.keys() - lock.theorems.keys():
            self.notes.append(Finding("Not locked", f"{counted(len(new), 'new theorem')}"))

    def weigh_metaprograms(
        self, version: str, programs: list[Metaprogram], lock: Lock | None, allowed: Allowed
    ) -> None:
        if not has_kernel_bugs(version):
            return
        trusted = []
        for each in programs:
            pin = lock.metaprograms.get(each.module) if lock else None
            if allowed(each.module) or allowed(each.file) or (pin and pin.holds(each.meaning)):
                trusted.append(each)
                continue
            changed = " It or an import has changed since it was pinned." if pin else ""
            self.doubts.append(
                f"{each.file}:{each.line}: {_some(each.causes)} can hand terms to the kernel of "
                f"Lean {version}, which has soundness bugs that {FIXED_IN} fixes.{changed} Review "
                f"it, then pin it with --lock or give --allow-metaprogram {each.module}"
            )
        if trusted:
            self.notes.append(_trusted(trusted))

    def trace(self, workspace: Workspace, declarations: Declarations, output: StrPath) -> None:
        steps = dojo.export_trace(workspace, declarations.graph, output)
        text = f"{counted(len(self.theorems), 'theorem')} with {counted(steps, 'tactic step')}"
        self.notes.append(Finding("Trace", f"wrote {text} to {output}", True))

    def result(self) -> ProofsResult:
        """Derive the verdict: a fault refutes, and any doubt keeps the audit from holding."""
        faults = sorted(dict.fromkeys(self.faults), key=lambda f: (f.file or "", f.line or 0))
        theorems = counted(len(self.theorems), "theorem")
        doubts = self.doubts
        if faults:
            kinds = ", ".join(dict.fromkeys(fault.kind for fault in faults))
            verdict, summary = Verdict.REFUTED, f"{counted(len(faults), 'fault')}: {kinds}."
        elif doubts:
            verdict, summary, doubts = Verdict.UNDECIDED, doubts[0], doubts[1:]
        else:
            others = f" {counted(len(self.not_audited), 'target')} not audited."
            verdict = Verdict.HOLDS
            summary = f"{theorems}, and no fault.{others if self.not_audited else ''}"
        by_axioms = Counter(", ".join(each.axioms) or "no axiom" for each in self.theorems)
        findings = [fault.finding() for fault in faults]
        findings += [Finding("Undecided", doubt) for doubt in doubts]
        if by_axioms:
            rows = (f"{counted(n, 'theorem')} on {axioms}" for axioms, n in by_axioms.most_common())
            findings.append(Finding("Axioms", "\n".join(rows)))
        return ProofsResult(
            verdict=verdict,
            summary=summary,
            findings=(*findings, *self.notes),
            project=self.folder,
            theorems=self.theorems,
            faults=tuple(faults),
            not_audited=self.not_audited,
            replayed=self.replayed,
        )


def _some(names: Sequence[str]) -> str:
    more = len(names) - _SHOWN
    return ", ".join(names[:_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _trusted(programs: Sequence[Metaprogram]) -> Finding:
    return Finding("Trusted", f"the metaprograms in {', '.join(each.module for each in programs)}")


def _contents(lock: Lock) -> str:
    statements = counted(len(lock.theorems), "statement")
    return f"{statements} and {counted(len(lock.definitions), 'definition')}"
