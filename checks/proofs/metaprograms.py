"""Finds the project's own code that can hand terms to Lean's kernel.

A kernel with soundness bugs accepts false terms that no ordinary tactic would build, and so does
its `leanchecker`. Code needs an environment to add such a term. Notation, macros and derived
instances never hold one.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from bpverify.bridge.audit import source
from bpverify.bridge.audit.graph import Constant, Graph, Module, reach
from bpverify.bridge.audit.project import Project
from bpverify.checks.proofs.lockfile import Pin, digest

FIXED_IN = "4.33.1"

_ENVIRONMENT_MODULE = "Lean.Environment"
_ENVIRONMENTS = ("Lean.Environment", "Lean.Kernel.Environment")
_NODE_MAKERS = re.compile(r"Lean\.(?:Syntax\.(?:node\d?|setKind)|mkNode)")

_Place = tuple[Module, int, str]  # a line, and what stands there


@dataclass(frozen=True, slots=True, kw_only=True)
class Metaprogram:
    """A module that holds such code."""

    module: str
    file: str
    line: int
    causes: tuple[str, ...]  # keywords and declarations, in the order of the source
    meaning: str  # a digest of its source, and that of its imports that can build terms

    def pin(self) -> Pin:
        """Its entry in the lock file."""
        return Pin.of(f"{self.file}: {', '.join(self.causes)}", self.meaning)


def has_kernel_bugs(version: str) -> bool:
    """Whether this Lean may lack the fixes. A prerelease of 4.34 can be older than they are."""
    numbers = tuple(map(int, re.findall(r"\d+", version)[:3]))
    return numbers < ((4, 35) if "-" in version else tuple(map(int, FIXED_IN.split("."))))


def find_metaprograms(project: Project, graph: Graph) -> list[Metaprogram]:
    """Each such module, in import order."""
    texts = {each: source.read_source(each.source) for each in graph.own_modules if each.source}
    places: dict[Module, list[tuple[int, str]]] = {}
    for module, line, cause in (*_declared(graph), *_written(graph, texts)):
        places.setdefault(module, []).append((line, cause))
    builders = {each.module for each in _resting_on(graph, "Lean.Expr")}
    found = []
    for module in graph.own_modules:
        if module in places and module.source:
            imported = reach([module], lambda each: each.imports)
            pinned = [m for m in texts if m in imported and (m in places or m in builders)]
            listed = sorted(places[module])
            found.append(
                Metaprogram(
                    module=module.name,
                    file=project.relative(module.source),
                    line=next((line for line, _ in listed if line), 1),
                    causes=tuple(dict.fromkeys(cause for _, cause in listed)),
                    meaning=digest(sorted((each.name, texts[each]) for each in pinned)),
                )
            )
    return found


def _resting_on(graph: Graph, *names: str) -> list[Constant]:
    """The project's constants that rest on one of Lean's own by these names."""
    starts = [c for c in graph.constants if c.name in names and c.module.origin == "core"]
    return [each for each in reach(starts, graph.users.__getitem__) if each.is_own]


def _declared(graph: Graph) -> Iterator[_Place]:
    """Declarations that hold an environment, and macros that escape their type."""
    found = [*_resting_on(graph, *_ENVIRONMENTS), *_unsafe_macros(graph)]
    named = {each.module for each in found if each.span}
    for each in found:
        if each.span or each.module not in named:
            yield each.module, each.span.start[0] if each.span else 0, each.name


def _unsafe_macros(graph: Graph) -> Iterator[Constant]:
    """The macros whose code is foreign or casts unsafely, and the declarations that do so."""
    named: dict[str, list[Constant]] = {}
    for each in graph.constants:
        if each.is_own:
            named.setdefault(each.name, []).append(each)

    def runs(constant: Constant) -> list[Constant]:
        swapped = (constant.implemented_by or "", f"{constant.name}._unsafe_rec")
        own = (each for each in constant.uses if each.is_own)
        return [*own, *(each for name in swapped for each in named.get(name, ()))]

    def escapes(constant: Constant) -> bool:
        # `lcProof` and its kin are what the compiler puts in place of proofs.
        foreign = (each for each in constant.uses if not each.is_own and each.kind != "axiom")
        return constant.extern or any(each.unsafe for each in foreign)

    for macro in _resting_on(graph, "Lean.Macro.Context"):
        if escaping := [*filter(escapes, reach([macro], runs))]:
            yield from (macro, *escaping)


def _written(graph: Graph, texts: dict[Module, str]) -> Iterator[_Place]:
    """What leaves no declaration behind, written out or left for a macro to write.

    It can name an environment only where Lean's API is imported, though a macro that is used there
    can come from any import.
    """
    with_api: set[Module] = set()
    for module in graph.modules:
        if module.name == _ENVIRONMENT_MODULE or not with_api.isdisjoint(module.imports):
            with_api.add(module)
    exposed = reach(with_api & texts.keys(), lambda each: each.imports).keys() & texts.keys()
    for module in exposed:
        yield from ((module, *each) for each in source.code_runners(texts[module]))
    for each in graph.constants:
        makes_nodes = each.module in exposed and any(
            _NODE_MAKERS.fullmatch(u.name) for u in each.uses
        )
        if makes_nodes and each.span:
            lines = texts[each.module].split("\n")[each.span.start[0] - 1 : each.span.end[0]]
            if source.builds_raw_syntax("\n".join(lines)):
                yield each.module, each.span.start[0], each.name
