"""Faults in what a project declares: axioms, `sorry`, rejected proofs and swapped code."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from bpverify.bridge.audit.graph import Constant, Graph, reach, way_back
from bpverify.bridge.audit.project import Project
from bpverify.bridge.audit.replay import Rejection
from bpverify.checks.proofs.outcome import Fault, Kind, Theorem, place_of

STANDARD_AXIOMS = ("propext", "Classical.choice", "Quot.sound")

Allowed = Callable[[str], bool]
Routes = dict[Constant, Constant | None]
"""Each constant that rests on a cause, with its next step towards that cause."""


@dataclass(frozen=True)
class Declarations:
    """A built project's constants, and the questions that an audit asks of them."""

    project: Project
    graph: Graph

    @cached_property
    def _axioms(self) -> dict[Constant, Routes]:
        # One search backwards from each axiom, where a search from each theorem would repeat work.
        axioms = (each for each in self.graph.constants if each.kind == "axiom")
        return {axiom: self._resting_on(axiom) for axiom in axioms}

    def _resting_on(self, cause: Constant) -> Routes:
        return reach([cause], self.graph.users.__getitem__)

    def theorems(self) -> tuple[Theorem, ...]:
        """Every theorem with its axioms."""
        listed = []
        for theorem in self.graph.theorems:
            axioms = sorted({a.name for a, routes in self._axioms.items() if theorem in routes})
            file, line = place_of(self.project, theorem)
            listed.append(
                Theorem(
                    name=theorem.name,
                    axioms=tuple(axioms),
                    file=file,
                    line=line,
                    private=theorem.private,
                )
            )
        return tuple(listed)

    def axiom_faults(self, allowed: Allowed) -> Iterator[Fault]:
        """Each use of `sorry`, and each axiom beyond Lean's three that the project declares or
        that one of its theorems rests on."""
        idle = set(self.idle_axioms)
        for axiom, routes in self._axioms.items():
            is_core = axiom.module.origin == "core"
            if is_core and axiom.name == "sorryAx":
                yield from self._sorry_faults(axiom)
            elif _is_further(axiom) and not (allowed(axiom.name) or axiom in idle):
                yield self._fault(Kind.AXIOM, axiom, _describe(axiom), routes)

    @cached_property
    def idle_axioms(self) -> list[Constant]:
        """The further axioms of dependencies and of Lean that lie under programs alone."""
        own = (each for each in self.graph.constants if each.is_own)
        proofs = {each for each in own if each.kind == "theorem" or each.proof}
        return [
            axiom
            for axiom, routes in self._axioms.items()
            if _is_further(axiom) and not axiom.is_own and proofs.isdisjoint(routes)
        ]

    def _sorry_faults(self, axiom: Constant) -> Iterator[Fault]:
        """One for each declaration, however many of the constants generated for it hold `sorry`."""
        written = {
            (each.module, each.name): each
            for each in self.graph.constants
            if each.span and each.kind != "constructor" and not each.projection
        }
        holders: dict[Constant, list[Constant]] = {}
        for holder in self.graph.users[axiom]:
            parts = holder.name.split(".")
            names = ((holder.module, ".".join(parts[:n])) for n in range(len(parts), 0, -1))
            owner = next(filter(None, map(written.get, names)), holder)
            holders.setdefault(owner, []).append(holder)
        for owner, own in holders.items():
            routes = reach(own, self.graph.users.__getitem__) | dict.fromkeys(own, axiom)
            yield self._fault(Kind.SORRY, owner, "uses sorry", routes | {axiom: None})

    def code_faults(self, allowed: Allowed) -> Iterator[Fault]:
        """Each definition under a statement whose compiled code is not that definition."""
        spoken_of = reach(self.graph.theorems, lambda each: each.mentions)
        for each in spoken_of:
            if each.is_own and (each.extern or each.implemented_by) and not allowed(each.name):
                kind = Kind.EXTERN if each.extern else Kind.IMPLEMENTED_BY
                other = "extern code" if each.extern else f"{each.implemented_by} (implemented_by)"
                detail = f"runs as {other}, so theorems about it say nothing of the program"
                yield self._fault(kind, each, detail, self._speaking_of(each))

    def kernel_faults(self, rejections: Sequence[Rejection]) -> Iterator[Fault]:
        """Each declaration that got into a module although the kernel rejects it."""
        for rejection in rejections:
            module, said = rejection.module, rejection.declaration or ""
            detail = f"skipped its kernel check, and leanchecker rejects it: {rejection.message}"
            named = (
                each
                for each in self.graph.constants
                if each.module is module
                and (said.endswith(f".0.{each.name}") if each.private else said == each.name)
            )
            if cause := next(named, None):
                yield self._fault(Kind.KERNEL, cause, detail, self._resting_on(cause))
            else:
                file = self.project.relative(module.source) if module.source else None
                name = said or module.name
                yield Fault(name=name, kind=Kind.KERNEL, detail=f"{name} {detail}", file=file)

    @cached_property
    def _mentioned_by(self) -> dict[Constant, list[Constant]]:
        mentioned_by: dict[Constant, list[Constant]] = {}
        for each in self.graph.constants:
            for mentioned in each.mentions:
                mentioned_by.setdefault(mentioned, []).append(each)
        return mentioned_by

    def _speaking_of(self, definition: Constant) -> Routes:
        """The statements and definitions whose meaning depends on `definition`."""
        return reach([definition], lambda each: self._mentioned_by.get(each, ()))

    def definition_fault(self, definition: Constant, detail: str) -> Fault:
        """A change in a definition, with a statement that it alters."""
        return self._fault(Kind.DEFINITION, definition, detail, self._speaking_of(definition))

    def _fault(self, kind: Kind, cause: Constant, detail: str, routes: Routes) -> Fault:
        """The fault is placed at the nearest of the project's declarations, and its chain starts
        at the farthest theorem."""
        listed = set(self.graph.theorems)
        theorems = [each for each in routes if each in listed]
        own = [each for each in routes if each.is_own] or [cause]
        nearest = next((each for each in (cause, *own) if each.is_own and each.span), own[0])
        start = next((t for t in reversed(theorems) if not t.private), (theorems or own[:1])[-1])
        where = f" (in {cause.module.name})" if cause.module.origin == "dependency" else ""
        file, line = place_of(self.project, nearest)
        return Fault(
            name=cause.name,
            kind=kind,
            detail=f"{cause.name}{where} {detail}",
            file=file,
            line=line,
            chain=tuple(each.name for each in way_back(routes, start)),
            affects=tuple(each.name for each in theorems),
        )


def _is_further(axiom: Constant) -> bool:
    # The kernel keeps an unsafe axiom, such as the one behind `unsafeCast`, out of proofs.
    # A `prelude` module can declare its own `propext`, with any statement.
    known = axiom.module.origin == "core" and axiom.name in (*STANDARD_AXIOMS, "sorryAx")
    return not (axiom.unsafe or known)


def _describe(axiom: Constant) -> str:
    _, native, rest = axiom.name.partition("._native.")
    if native:
        return f"is an axiom by which {rest.partition('.')[0]} trusts the compiler"
    if axiom.name in ("Lean.ofReduceBool", "Lean.ofReduceNat", "Lean.trustCompiler"):
        return "is an axiom by which native_decide trusts the compiler"
    return "is an axiom beyond Lean's standard three"
