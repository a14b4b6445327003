"""Matplotlib figures, made and saved without its global state."""

import io
import warnings

from matplotlib import rc_context
from matplotlib.figure import Figure

from bpverify.core.files import StrPath, output_format, write_atomically

Picture = tuple[str, bytes]
"""A caption, and SVG. It is shown as an image, so nothing in it can run."""

FOUND, PROVEN, LIMIT = "#cf222e", "#0969da", "0.4"
"""The colours of what runs found, of what is proven, and of the tolerance."""

_FORMATS = ("png", "svg", "pdf")


def new_figure(width: float = 5.4, height: float = 3.6) -> Figure:
    """An empty figure, in inches."""
    return Figure(figsize=(width, height), layout="constrained")


def as_text(label: object) -> str:
    """A user's name for something, which Matplotlib would otherwise read as mathematics."""
    return "".join(c if c.isprintable() else "?" for c in str(label)).replace("$", r"\$")


def rendered(figure: Figure, kind: str = "svg") -> bytes:
    """The figure's file. In SVG, the viewer's fonts draw the text, whatever its script."""
    stream = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(action="ignore"):
        figure.savefig(stream, format=kind, dpi=130, bbox_inches="tight")
    return stream.getvalue()


def check_plottable(path: StrPath) -> str:
    """The format of a plot, which is refused before any work if it cannot be written."""
    return output_format(path, _FORMATS, "plot to")


def save_figure(figure: Figure, path: StrPath) -> None:
    """Write PNG, SVG or PDF, as the name says."""
    write_atomically(path, rendered(figure, check_plottable(path)))
