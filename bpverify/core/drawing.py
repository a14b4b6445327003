"""Pictures of graphs. Graphviz lays them out."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from bpverify.core.files import StrPath, output_format, write_atomically
from bpverify.core.limits import Limit

FORMATS = ("svg", "png", "pdf", "dot")
EDGES = Limit(1000, "edges")

Attributes = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Drawing:
    """A directed graph with Graphviz's attributes. A `label` is plain text."""

    nodes: dict[str, Attributes] = field(default_factory=dict)
    edges: list[tuple[str, str, Attributes]] = field(default_factory=list)

    def write(self, path: StrPath) -> None:
        """Write the picture in the format that the file's suffix names."""
        write_atomically(path, self.rendered(check_drawable(path)))

    def rendered(self, kind: str, layout: str = "dot") -> bytes:
        """The picture in one of `FORMATS`, laid out by that program of Graphviz."""
        from pygraphviz import AGraph

        EDGES.check(len(self.edges), "the drawing")
        graph = AGraph(directed=True, strict=False, rankdir="LR")
        for name, attributes in self.nodes.items():
            graph.add_node(name, **_escaped(attributes))
        for tail, head, attributes in self.edges:
            graph.add_edge(tail, head, **_escaped(attributes))
        return bytes(
            graph.to_string().encode() if kind == "dot" else graph.draw(None, kind, layout)
        )


def check_drawable(path: StrPath) -> str:
    """The format of a picture, which is refused before any work if it cannot be written."""
    return output_format(path, FORMATS, "draw")


def _escaped(attributes: Attributes) -> dict[str, str]:
    """Graphviz reads backslashes, entities and angle brackets in a label as markup."""
    label = attributes.get("label", "").replace("\\", "\\\\").replace("&", "&amp;")
    return {**attributes, "label": label.replace("<", "&lt;").replace("\n", "\\n")}
