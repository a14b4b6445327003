"""Pins what each statement means, and finds the pins that no longer hold.

A meaning is the digest of an elaborated term, so notation, instances and coercions are already
resolved in it. The term names the project's definitions, each of which has a pin of its own. What
Lean generates, such as the function behind a `match`, is included by content, since its name
depends on the order of declarations.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache

from bpverify.bridge.audit.build import Workspace
from bpverify.bridge.audit.graph import Constant, Graph, print_statements, reach
from bpverify.bridge.audit.source import read_source
from bpverify.checks.proofs.declarations import Declarations
from bpverify.checks.proofs.lockfile import LOCK_NAME, Lock, Pin, digest
from bpverify.checks.proofs.outcome import Fault, Kind, place_of

_PARTS_OF_A_TYPE = ("constructor", "recursor")


class Meanings:
    """The public theorems of a project and the definitions under them, by label."""

    def __init__(self, graph: Graph) -> None:
        public = [theorem for theorem in graph.theorems if not theorem.private]
        # An axiom that is allowed by name must not change what it says. Those of native_decide
        # belong to a proof, and come and go with it.
        self.axioms = [
            each
            for each in graph.constants
            if each.kind == "axiom" and each.is_own and each.span and "._native." not in each.name
        ]
        under = reach([*public, *self.axioms], lambda each: each.mentions)
        pinned = [*public, *filter(_has_pin, under)]
        self._repeats = Counter(each.name for each in pinned if not each.private)
        self._own_meaning = cache(self._of_term)
        self.theorems = {self.label(theorem): theorem for theorem in public}

    def label(self, constant: Constant) -> str:
        """Its name, with its module where the name alone is ambiguous."""
        if constant.private:
            return f"{constant.name} (private to {constant.module.name})"
        if self._repeats[constant.name] > 1:
            return f"{constant.name} (in {constant.module.name})"
        return constant.name

    def of(self, constant: Constant) -> str:
        """Its meaning. That of a dependency's definition includes all the definitions under it."""
        if constant.is_own:
            return self._own_meaning(constant)
        closure = reach([constant], lambda each: each.mentions)
        named = (each for each in closure if _has_pin(each))
        return digest(sorted((self.label(each), self._own_meaning(each)) for each in named))

    def _of_term(self, constant: Constant) -> str:
        return digest(constant.shape, [self._reference(each) for each in constant.mentions])

    def _reference(self, constant: Constant) -> tuple[str, ...]:
        if constant.module.origin == "core":
            return "core", constant.name, constant.module.name if constant.private else ""
        if _has_pin(constant):
            return "pinned", self.label(constant)
        named = constant.projection or constant.kind in _PARTS_OF_A_TYPE
        return "generated", constant.name if named else "", self._own_meaning(constant)


def _has_pin(constant: Constant) -> bool:
    """Whether terms refer to it by name. Every cycle of definitions passes through such a one."""
    if constant.module.origin == "core" or constant.kind in (*_PARTS_OF_A_TYPE, "theorem"):
        return False
    return constant.kind != "def" or bool(constant.span and not constant.projection)


def _definitions(theorems: Iterable[Constant]) -> list[Constant]:
    """The project's definitions under `theorems`, and the first ones met in its dependencies."""
    met = reach(theorems, lambda each: each.mentions if each.is_own or not _has_pin(each) else ())
    return [each for each in met if _has_pin(each)]


def make_lock(workspace: Workspace, meanings: Meanings) -> Lock:
    """Pin every public theorem as Lean prints it, and every definition as it is written."""
    theorems = list(meanings.theorems.values())
    statements = print_statements(workspace, theorems)
    lines_of = cache(lambda file: read_source(file).split("\n"))

    def text(definition: Constant) -> str:
        module, span = definition.module, definition.span
        if not (module.source and span):
            return f"{definition.kind} {definition.name} of {module.name}, with all under it"
        return "\n".join(lines_of(module.source)[span.start[0] - 1 : span.end[0]])

    return Lock(
        lean=workspace.lean.version,
        theorems={
            meanings.label(theorem): Pin.of(statement, meanings.of(theorem))
            for theorem, statement in zip(theorems, statements, strict=True)
        },
        definitions={
            meanings.label(each): Pin.of(text(each), meanings.of(each))
            for each in _definitions([*theorems, *meanings.axioms])
        },
    )


def lock_faults(lock: Lock, meanings: Meanings, declarations: Declarations) -> Iterator[Fault]:
    """Each locked theorem that is gone, states something else, or rests on a changed definition."""
    unchanged = []
    for label, pin in lock.theorems.items():
        theorem = meanings.theorems.get(label)
        if theorem is None:
            detail = f"{label} is locked, but is no longer a public theorem. It was:\n{pin.text}"
            yield Fault(name=label, kind=Kind.DELETED, detail=detail, file=LOCK_NAME)
        elif pin.holds(meanings.of(theorem)):
            unchanged.append(theorem)
        else:
            file, line = place_of(declarations.project, theorem)
            yield Fault(
                name=theorem.name,
                kind=Kind.STATEMENT,
                detail=f"{label} does not state what is locked, which is:\n{pin.text}",
                file=file,
                line=line,
                chain=(theorem.name,),
                affects=(theorem.name,),
            )
    for definition in _definitions([*unchanged, *meanings.axioms]):
        locked = lock.definitions.get(meanings.label(definition))
        if locked is None:
            yield declarations.definition_fault(
                definition, "is not in the lock, but its theorems rest on it"
            )
        elif not locked.holds(meanings.of(definition)):
            detail = f"does not mean what is locked, which is:\n{locked.text}"
            yield declarations.definition_fault(definition, detail)
