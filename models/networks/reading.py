"""Takes a network from a file, a builder, a pgmpy model or a compiled transformer."""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from bpverify.core.errors import InputError
from bpverify.core.files import StrPath
from bpverify.core.limits import Limit
from bpverify.models.networks.bif import parse_bif
from bpverify.models.networks.builder import NetworkBuilder
from bpverify.models.networks.network import Network
from bpverify.models.networks.saved import parse_saved
from bpverify.models.networks.uai import parse_uai
from bpverify.models.networks.xmlbif import parse_xmlbif

FILE_SIZE = Limit(2**28, "bytes or more")
ENCODING = "utf-8-sig"

_XML = (".xmlbif", ".bifxml", ".xml")
SUFFIXES = (".bif", *_XML, ".uai", ".safetensors")


@contextmanager
def naming(path: StrPath) -> Iterator[None]:
    """Put the file's name before any complaint about it."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path}: it is not UTF-8 text; save it as UTF-8") from None
    except (OSError, EOFError, zlib.error, InputError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def suffix_of(path: StrPath) -> str:
    """The suffix that names a file's format, under any `.gz`."""
    return Path(os.fspath(path).lower().removesuffix(".gz")).suffix


def read_bytes(path: StrPath) -> bytes:
    """A file's content, unpacked if its name ends in `.gz`."""
    packed = os.fspath(path).lower().endswith(".gz")
    with gzip.open(path) if packed else Path(path).open("rb") as stream:
        content = stream.read(FILE_SIZE.most + 1)
    FILE_SIZE.check(len(content), "the file")
    return content


def read_network(source: object) -> Network:
    """The network of a BIF, XMLBIF or UAI file, a builder, a pgmpy model or a transformer."""
    if isinstance(source, Network):
        return source
    if isinstance(source, NetworkBuilder):
        return source.build()
    if isinstance(source, str | os.PathLike):
        with naming(source):
            return _read_file(source)
    if isinstance(network := getattr(source, "network", None), Network):
        return network
    if hasattr(source, "get_cpds") or hasattr(source, "get_factors"):
        return _from_pgmpy(source)
    raise InputError(f"a {type(source).__name__} is not a network, a file or a pgmpy model")


def _read_file(path: StrPath) -> Network:
    suffix = suffix_of(path)
    if suffix not in SUFFIXES:
        raise InputError(f"a network's name ends in one of {', '.join(SUFFIXES)}, and maybe .gz")
    content = read_bytes(path)
    if suffix == ".safetensors":
        return parse_saved(content)[0]
    if suffix in _XML:
        return parse_xmlbif(content)
    return (parse_bif if suffix == ".bif" else parse_uai)(content.decode(ENCODING))


def _from_pgmpy(model: Any) -> Network:
    """Tables are aligned by their state names, which pgmpy keeps apart for each table."""
    directed = hasattr(model, "get_cpds")
    tables = model.get_cpds() if directed else model.get_factors()
    builder = NetworkBuilder()
    for table in tables:
        if not hasattr(table, "state_names"):
            raise InputError(f"a {type(table).__name__} is not a discrete table")
        for variable in table.variables[:1] if directed else table.variables:
            if str(variable) not in builder.states:
                builder.variable(str(variable), table.state_names[variable])
    if directed and (bare := [node for node in model.nodes if str(node) not in builder.states]):
        raise InputError(f"variable {bare[0]} has no table")
    for table in tables:
        names, values = list(map(str, table.variables)), np.asarray(table.values)
        for axis, variable in enumerate(table.variables):
            own = list(map(str, table.state_names[variable]))
            declared = builder.states.get(names[axis], own)
            if sorted(own) != sorted(declared):
                raise InputError(f"the tables disagree on the states of {variable}")
            values = values.take([own.index(state) for state in declared], axis)
        if directed:
            builder.conditional(names[0], names[1:], np.moveaxis(values, 0, -1))
        else:
            builder.factor(names, values)
    return builder.build()
