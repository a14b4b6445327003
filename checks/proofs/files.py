"""Faults in a project's files, which its compiled declarations cannot show."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from bpverify.bridge.audit import source
from bpverify.bridge.audit.build import Message
from bpverify.bridge.audit.graph import Graph
from bpverify.bridge.audit.project import Project
from bpverify.checks.proofs.declarations import Allowed
from bpverify.checks.proofs.outcome import Fault, Kind


def build_faults(errors: Sequence[Message]) -> tuple[Fault, ...]:
    """One fault for each error of a failed build."""
    return tuple(
        Fault(name=e.file or "lake", kind=Kind.BUILD, detail=e.text, file=e.file, line=e.line)
        for e in errors
    )


def unbuilt_faults(project: Project, graph: Graph, allowed: Allowed) -> Iterator[Fault]:
    """Library files that no target reaches, and compiled modules that no file stands behind."""
    for path in sorted(project.library_files() - _built(graph)):
        file = project.relative(path)
        if not allowed(file):
            detail = "nothing builds this file, so nothing in it is checked: import it or remove it"
            yield Fault(name=file, kind=Kind.UNBUILT, detail=detail, file=file, line=1)
    for module in graph.own_modules:
        for stale in module.imports:
            if module.source and stale.origin == "project" and not stale.source:
                yield Fault(
                    name=stale.name,
                    kind=Kind.STALE,
                    detail=f"imports {stale.name}, an old build product that no target builds",
                    file=project.relative(module.source),
                    line=1,
                    chain=(module.name, stale.name),
                )


def unaudited_files(project: Project, graph: Graph) -> list[str]:
    """Lean files in the project's folder that the audit did not cover."""
    return sorted(map(project.relative, set(project.lean_files(project.folder)) - _built(graph)))


def source_faults(project: Project, graph: Graph, warnings: Sequence[Message]) -> Iterator[Fault]:
    """`sorry` in an example, `#exit`, and the option that switches the kernel off."""
    declared: dict[Path | None, list[range]] = {}
    for each in graph.constants:
        if each.span and each.is_own:
            lines = range(each.span.start[0], each.span.end[0] + 1)
            declared.setdefault(each.module.source, []).append(lines)
    tainted = {
        user.module
        for axiom in graph.constants
        if axiom.name == "sorryAx"
        for user in graph.users[axiom]
    }
    for module in graph.own_modules:
        if module.source is None:
            continue
        file = project.relative(module.source)
        code = source.code_only(source.read_source(module.source))
        own = [w for w in warnings if w.file and project.folder / w.file == module.source]
        examples = list(source.unfinished_examples(code))
        # A warning inside a declaration has its fault already, with a chain.
        explained = [*examples, *(declared.get(module.source, []) if module in tainted else [])]
        unfinished = {lines[-1] for lines in examples} | {
            w.line
            for w in own
            if w.line
            and w.text.startswith(("declaration uses `sorry", "declaration uses 'sorry"))
            and not any(w.line in lines for lines in explained)
        }
        for line in sorted(unfinished):
            detail = "an example uses sorry"
            yield Fault(name="example", kind=Kind.SORRY, detail=detail, file=file, line=line)
        for warning in own:
            if warning.text.startswith("using 'exit'"):
                detail = "#exit keeps the rest of this file from being checked"
                yield Fault(
                    name=file, kind=Kind.UNBUILT, detail=detail, file=file, line=warning.line
                )
        for line in source.kernel_skips(code):
            name = "debug.skipKernelTC"
            detail = f"{name} switches the kernel check off"
            yield Fault(name=name, kind=Kind.KERNEL, detail=detail, file=file, line=line)


def _built(graph: Graph) -> set[Path | None]:
    return {module.source for module in graph.own_modules}
