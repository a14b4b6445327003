"""A result as one self-contained page, or as a notebook's output."""

import base64
import shlex
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import jinja2

from bpverify.core.errors import InputError
from bpverify.core.files import StrPath, check_writable, write_atomically
from bpverify.core.result import Result
from bpverify.report.pictures import pictures_of
from bpverify.report.terminal import printable


def to_html(result: Result, arguments: Sequence[str] | None = None, *, whole: bool = True) -> str:
    """The verdict, pictures, findings and theorems. `arguments` are the command's that gave it."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    environment.filters["printable"] = printable
    template = environment.from_string((files(__package__) / "page.html").read_text("utf-8"))
    return template.render(
        result=result,
        pictures=[(text, base64.b64encode(svg).decode()) for text, svg in pictures_of(result)],
        command=arguments and shlex.join(["bpverify", *result.replay(arguments)]),
        whole=whole,
    )


def check_reportable(path: StrPath) -> None:
    """Refuse a report's path before the work is done. Its suffix keeps it off any input."""
    check_writable(path)
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"a report's name must end in .html, unlike {path}")


def write_report(result: Result, path: StrPath, arguments: Sequence[str] | None = None) -> None:
    """Write any check's result as a page that needs no other file and no network."""
    check_reportable(path)
    write_atomically(path, to_html(result, arguments))
