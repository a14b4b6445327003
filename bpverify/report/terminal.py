"""A result, and progress, on a terminal."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from bpverify.core.progress import Advance
from bpverify.core.result import Result

_STATUS_STYLE = {0: "bold green", 1: "bold red", 2: "bold red", 3: "bold yellow"}
_MARK = {True: Text("ok", "green"), False: Text("NO", "bold red"), None: Text("")}
_PIPE_WIDTH = 100


def printable(text: str) -> str:
    """Spell out control characters, so that text from a file cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def render(result: Result) -> RenderableType:
    """The verdict first, then the findings, then the theorems."""
    verdict = (result.heading, _STATUS_STYLE[result.exit_status])
    table = Table.grid(padding=(0, 1))
    table.add_column(min_width=2)
    table.add_column(style="bold", overflow="fold")
    table.add_column(overflow="fold")
    for finding in result.findings:
        label, text = Text(printable(finding.label)), Text(printable(finding.text))
        table.add_row(_MARK[finding.ok], label, text)
    if result.rests_on:
        table.add_row("", "Theorems", Text(", ".join(result.rests_on), "dim"))
    return Group(Text.assemble(verdict, "  ", printable(result.summary)), table)


def to_text(result: Result) -> str:
    """The terminal view, without colour."""
    stream = io.StringIO()
    Console(file=stream, width=_PIPE_WIDTH, color_system=None).print(render(result))
    return "\n".join(line.rstrip() for line in stream.getvalue().splitlines())


def show(result: Result) -> None:
    """Print a result on standard output."""
    console = Console()
    if console.is_terminal:
        console.print(render(result))
    else:
        print(to_text(result))


@contextmanager
def progress_bar(title: str) -> Iterator[Advance]:
    """Show a stage on standard error: a bar on a terminal, or else its title alone."""
    console = Console(stderr=True)
    if not console.is_terminal:
        console.print(Text(f"{printable(title)}..."), soft_wrap=True)
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[status]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task(printable(title), total=None, status="")
        yield lambda share, status: bar.update(task, total=1, completed=share, status=status)
