"""The constants of a built project and what each rests on, as `Graph.lean` reads them."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar

from bpverify.bridge.audit.build import Workspace
from bpverify.bridge.audit.lean import UndecidedError
from bpverify.bridge.audit.project import ModuleName

Position = tuple[int, int]
"""A line, counted from 1, and a column, counted from 0."""

_Node = TypeVar("_Node", bound=Hashable)


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Module:
    """A compiled module. Only the project's own have a `source`, and then only if Lake knows it."""

    parts: ModuleName
    origin: Literal["project", "dependency", "core"]
    files: tuple[Path, ...]
    imports: tuple["Module", ...] = field(repr=False)
    source: Path | None

    @property
    def name(self) -> str:
        """Such as `Demo.Basic`."""
        return ".".join(self.parts)


@dataclass(frozen=True, slots=True)
class Span:
    """Where a declaration starts and ends, and where its name stands."""

    start: Position
    end: Position
    name: Position


@dataclass(slots=True, eq=False, kw_only=True)
class Constant:
    """One declaration. Constants are told apart by identity, since names can repeat."""

    name: str
    kind: str
    module: Module
    place: int
    span: Span | None = None  # None for what Lean generates
    private: bool = False
    unsafe: bool = False
    projection: bool = False
    proof: bool = False  # a definition of the project's whose type is a proposition
    extern: bool = False
    implemented_by: str | None = None
    unknown: Sequence[str] = ()  # names that it uses and no module declares
    rivals: Sequence[Module] = ()  # all that declare this name, if they differ in what it is
    uses: Sequence["Constant"] = field(default=(), repr=False)  # in its type, value or proof
    # For a theorem's statement and the definitions under it, with proofs left out:
    shape: str = field(default="", repr=False)
    mentions: Sequence["Constant"] = field(default=(), repr=False)

    @property
    def is_own(self) -> bool:
        """Whether the audited project declares it."""
        return self.module.origin == "project"


@dataclass(frozen=True)
class Graph:
    """Modules, each after its imports, and constants: the project's and all that they reach."""

    modules: list[Module]
    constants: list[Constant]

    @cached_property
    def own_modules(self) -> list[Module]:
        """The project's modules."""
        return [module for module in self.modules if module.origin == "project"]

    @cached_property
    def theorems(self) -> list[Constant]:
        """The theorems that stand in the project's source, private ones too, in its order."""
        written = {
            each: (each.module.parts, each.span.name, each.name)
            for each in self.constants
            if each.is_own and each.kind == "theorem" and each.span and not each.projection
        }
        return sorted(written, key=written.__getitem__)

    @cached_property
    def users(self) -> dict[Constant, list[Constant]]:
        """For each constant, those that use it directly."""
        users: dict[Constant, list[Constant]] = {each: [] for each in self.constants}
        for each in self.constants:
            for used in each.uses:
                users[used].append(each)
        return users


def reach(
    starts: Iterable[_Node], step: Callable[[_Node], Iterable[_Node]]
) -> dict[_Node, _Node | None]:
    """Everything that steps lead to, nearest first, each with the node that it was reached from."""
    came_from: dict[_Node, _Node | None] = dict.fromkeys(starts)
    queue = deque(came_from)
    while queue:
        node = queue.popleft()
        for other in step(node):
            if other not in came_from:
                came_from[other] = node
                queue.append(other)
    return came_from


def way_back(came_from: dict[_Node, _Node | None], node: _Node) -> list[_Node]:
    """A shortest path from `node` back to a start of `reach`."""
    path = [node]
    while (previous := came_from[path[-1]]) is not None:
        path.append(previous)
    return path


def read_graph(workspace: Workspace) -> Graph:
    """Read the compiled modules of a project that has just been built."""
    project, lean = workspace.project, workspace.lean
    request = {
        "searchPath": workspace.search_path,
        "projectFolder": project.compiled_folder.resolve(),
        "coreFolder": lean.library,
        "roots": project.entries(),
    }
    answer = lean.ask("Graph", request)
    modules: list[Module] = []
    for each in answer["modules"]:
        parts, origin = tuple(each["parts"]), each["origin"]
        source = project.source(parts) if origin != "core" else None
        if source and origin != "project":
            raise UndecidedError(f"a dependency has a module of the same name as {source}")
        modules.append(
            Module(
                parts=parts,
                origin=origin,
                files=tuple(map(Path, each["files"])),
                imports=tuple(modules[index] for index in each["imports"]),
                source=source,
            )
        )
    constants, edges = [], []
    for each in answer["constants"]:
        edges.append((each.pop("uses"), each.pop("replaces", ())))
        if span := each.get("span"):
            each["span"] = Span(*(tuple(span[key]) for key in ("start", "end", "name")))
        each["rivals"] = [modules[index] for index in each.get("rivals", ())]
        constants.append(Constant(**each | {"module": modules[each["module"]]}))
    for constant, (uses, replaces) in zip(constants, edges, strict=True):
        constant.uses = [constants[index] for index in uses]
        for index in replaces:
            constants[index].implemented_by = constant.name
    for index, shape, mentions in answer["shapes"]:
        constants[index].shape = shape
        constants[index].mentions = [constants[other] for other in mentions]
    return Graph(modules, constants)


def print_statements(workspace: Workspace, theorems: Sequence[Constant]) -> list[str]:
    """Each theorem's signature, in the project's own notation."""
    request = {
        "searchPath": workspace.search_path,
        "theorems": [(each.module.parts, each.place) for each in theorems],
    }
    try:
        return list(workspace.lean.ask("Statements", request)) if theorems else []
    except UndecidedError:
        # Modules that declare the same name cannot be imported together.
        modules = list(dict.fromkeys(each.module for each in theorems))
        if len(modules) == 1:
            raise
    first = set(modules[: len(modules) // 2])
    printed: dict[Constant, str] = {}
    for side in (True, False):
        half = [each for each in theorems if (each.module in first) == side]
        printed.update(zip(half, print_statements(workspace, half), strict=True))
    return [printed[each] for each in theorems]
