"""Atomic output, and the user's cache."""

import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from bpverify.core.errors import InputError

StrPath = str | os.PathLike[str]


def real_path(path: StrPath) -> Path:
    """With links followed. `Path.resolve` raises RuntimeError on a loop before Python 3.13."""
    return Path(os.path.realpath(path))


def check_writable(path: StrPath, *inputs: object) -> None:
    """Refuse an output path before the work is done. It may be none of the files among `inputs`."""
    target = real_path(path)
    if any(real_path(each) == target for each in inputs if isinstance(each, str | os.PathLike)):
        raise InputError(f"cannot write {path}: it is an input")
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: its folder does not exist")


def output_format(path: StrPath, formats: Sequence[str], action: str) -> str:
    """The one of `formats` that an output's suffix names. Refuses a path that cannot be written."""
    check_writable(path)
    if (kind := Path(path).suffix[1:].lower()) not in formats:
        raise InputError(f"cannot {action} {path}: its name must end in .{', .'.join(formats)}")
    return kind


@contextmanager
def _named_when_complete(path: Path) -> Iterator[BinaryIO]:
    """A new file. Where Linux can keep it nameless meanwhile, not even SIGKILL leaves a part."""
    with ExitStack() as stack:
        try:
            own = os.open("/proc/self/fd", os.O_RDONLY)
            stack.callback(os.close, own)
            nameless = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
        except (AttributeError, OSError):
            nameless = None
        yield stack.enter_context(
            path.open("xb") if nameless is None else os.fdopen(nameless, "wb")
        )
        if nameless is not None:
            os.link(str(nameless), path, src_dir_fd=own)


@contextmanager
def atomic_output(path: StrPath) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only once it is complete."""
    check_writable(path)
    target = real_path(path)
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with _named_when_complete(partial) as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            partial.chmod(target.stat().st_mode)
        partial.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: StrPath, content: str | bytes) -> None:
    """Replace `path` with `content` in one step. Text is written as UTF-8."""
    with atomic_output(path) as stream:
        stream.write(content.encode() if isinstance(content, str) else content)


def cache_folder(*parts: str) -> Path:
    """A folder in the user's cache, created if missing. `BPVERIFY_CACHE` moves the cache."""
    from platformdirs import user_cache_path

    folder = Path(os.environ.get("BPVERIFY_CACHE") or user_cache_path("bpverify"), *parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot create the cache {folder}: {error.strerror}; "
            "set BPVERIFY_CACHE to a writable folder"
        ) from error
    return folder.resolve()
