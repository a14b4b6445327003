"""The only process that imports lean-dojo. It turns one module's extracted data into records.

It reads a job on standard input, finds the source as `Module.lean` in the current folder, and
prints a JSON list. The network is shut off before lean-dojo is imported.
"""

import json
import sys
from pathlib import Path
from typing import Any

_NETWORK = ("connect", "bind", "sendto", "sendmsg", "getaddrinfo", "gethostbyname", "gethostbyaddr")
_FORBIDDEN = frozenset(f"socket.{call}" for call in _NETWORK)
_PARSED_KINDS = (
    "null",
    "Lean.Parser.Tactic.tacticSeq1Indented",
    "Lean.Parser.Tactic.tacticSeqBracketed",
)
_UNPARSED = "unparsed "


def forbid_network() -> None:
    """Make every later attempt of this process to reach or to look up a host fail."""

    def refuse(event: str, _: object) -> None:
        if event in _FORBIDDEN:
            raise PermissionError(f"tracing uses no network, but {event} was called")

    sys.addaudithook(refuse)


def _hide_kinds(syntax: dict[str, Any]) -> None:
    """lean-dojo asserts an old grammar for each node that it knows, so show it only tactics."""
    if node := syntax.get("node"):
        if node["kind"] not in _PARSED_KINDS:
            node["kind"] = _UNPARSED + node["kind"]
        for argument in node["args"]:
            _hide_kinds(argument)


def _traced_file(extracted: dict[str, Any]) -> Any:
    from lean_dojo import TracedFile

    commands = extracted["commandASTs"][1:]
    for command in commands:
        _hide_kinds(command)
    # It needs a header, but cannot parse those of the module system.
    header = {"node": {"kind": "Lean.Parser.Module.header", "info": "none", "args": []}}
    data = Path(".lake/build/ir/Module.ast.json")
    data.parent.mkdir(parents=True)
    data.write_text(json.dumps(extracted | {"commandASTs": [header, *commands]}))
    data.with_name("Module.dep_paths").touch()
    return TracedFile.from_traced_file(Path.cwd(), data, None)


def _records(job: dict[str, Any]) -> list[dict[str, Any]]:
    """Join Lean's names to lean-dojo's steps by position, since lean-dojo only guesses names."""
    from lean_dojo import Pos, TracedTheorem

    file = _traced_file(job["extracted"])
    records, names = [], []
    for name, *positions in job["theorems"]:
        start, end, named_at = (Pos(line, column + 1) for line, column in positions)
        names.append(named_at)
        steps = [
            step
            for command in file.ast.children
            if command.start and command.start <= named_at and named_at <= command.end
            for step in TracedTheorem(
                file.root_dir, None, command, [], file
            )._get_traced_tactics_lean4()
            if start <= step.start and step.end <= end
        ]
        distinct: dict[tuple[str, str, str], Any] = {}
        for step in steps:
            distinct.setdefault((step.state_before, step.tactic, step.state_after), step)
        tactics = [
            {
                "tactic": step.tactic,
                "annotated_tactic": step.get_annotated_tactic(),
                "state_before": step.state_before,
                "state_after": step.state_after,
            }
            for step in distinct.values()
        ]
        records.append(
            {"full_name": name, "start": list(start), "end": list(end), "traced_tactics": tactics}
        )

    def check_is_listed(node: Any, parents: list[Any]) -> None:
        kinds = [getattr(each, "kind", None) for each in (node, *parents[1:-1])]
        is_command = all(kind == f"{_UNPARSED}Lean.Parser.Command.in" for kind in kinds[1:])
        is_theorem = kinds[0] == f"{_UNPARSED}Lean.Parser.Command.theorem" and is_command
        if is_theorem and not any(node.start <= at and at <= node.end for at in names):
            sys.exit(f"the audit does not list the theorem at line {node.start.line_nb}")

    file.traverse_preorder(check_is_listed)
    return records


if __name__ == "__main__":
    forbid_network()
    sys.setrecursionlimit(20_000)
    json.dump(_records(json.load(sys.stdin)), sys.stdout)
