"""The little that must be read from Lean source, since it leaves no trace in a compiled module."""

import re
from collections.abc import Iterator
from pathlib import Path

_NOT_CODE = re.compile(
    r"""/-|--[^\n]*|«[^»]*»|(?<![\w'])r(\#*)".*?"\1|"(?:\\.|[^"\\])*"|(?<![\w'])'(?:\\.|[^'\\])'""",
    re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/-|-/")
# An example runs to the next line that is indented no further and starts no pattern.
_EXAMPLE = re.compile(
    r"^( *+)(?:[^\n]*? )??example(?![\w.'])[^\n]*(?:\n(?:\1(?:[ |]|by\b)[^\n]*| *$))*", re.MULTILINE
)
_SORRY = re.compile(r"(?<![\w.'`])(?:sorry|sorryAx|admit)(?![\w.'?!])")
_SKIP = re.compile(r"\bset_option\s+(?:weak\.)?debug\.skipKernelTC\s+true\b")
_RUNS_CODE = re.compile(r"#eval|(?:run_(?:cmd|elab|meta|tac|conv)|by_elab)q?(?![A-Za-z0-9_])")
_RAW_SYNTAX = re.compile(r"\b(?:node\d?|mkNode|setKind)\b")
_INCLUDE = re.compile(r"\binclude_str\b")


def read_source(file: Path) -> str:
    """A file's text. Whether it is valid is for Lean to say."""
    return file.read_text(encoding="utf-8", errors="replace")


def code_only(text: str, *, wary: bool = False) -> str:
    """Blank out comments, strings, characters and quoted names. Lines and columns stay.

    A `wary` reading never blanks code. It stops at the first of those that could be part of a
    longer token, and at the first string that could be interpolated.
    """
    pieces, done = [], 0
    while found := _NOT_CODE.search(text, done):
        interpolated = found[0].startswith('"') and "{" in found[0]
        if wary and (interpolated or text[max(found.start() - 1, 0) : found.start()].strip()):
            break
        end, depth = found.end(), int(found[0] == "/-")
        end += depth and text[end : end + 1] == "-"  # `/--/` opens a docstring, and closes nothing
        while depth and (edge := _COMMENT_EDGE.search(text, end)):
            end, depth = edge.end(), depth + (1 if edge[0] == "/-" else -1)
        pieces += [text[done : found.start()], re.sub(r"[^\n]", " ", text[found.start() : end])]
        done = end
    return "".join([*pieces, text[done:]])


def code_runners(text: str) -> list[tuple[int, str]]:
    """The line and keyword of each command, term or tactic that runs code and declares nothing."""
    code = code_only(text, wary=True) if _RUNS_CODE.search(text) else ""
    return [(_line(code, found.start()), found[0]) for found in _RUNS_CODE.finditer(code)]


def builds_raw_syntax(text: str) -> bool:
    """Whether it makes syntax of a kind that it names, where a plain macro uses a quotation."""
    return bool(_RAW_SYNTAX.search(code_only(text, wary=True)))


def unfinished_examples(code: str) -> Iterator[range]:
    """The lines of each `example` up to its `sorry`, whether or not its warning is silenced."""
    for example in _EXAMPLE.finditer(code):
        if found := _SORRY.search(code, *example.span()):
            yield range(_line(code, example.start()), _line(code, found.start()) + 1)


def kernel_skips(code: str) -> list[int]:
    """The lines that switch the kernel off."""
    return [_line(code, found.start()) for found in _SKIP.finditer(code)]


def includes_files(text: str) -> bool:
    """Whether the module reads another file as it is compiled, which Lake does not notice."""
    return bool(_INCLUDE.search(text) and _INCLUDE.search(code_only(text)))


def _line(code: str, offset: int) -> int:
    return code.count("\n", 0, offset) + 1
