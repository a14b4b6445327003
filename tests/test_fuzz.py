"""Whatever a reader is given, it ends in a result or in an InputError."""

import contextlib
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bpverify
from bpverify.checks.derive.request import read_lines, read_request
from bpverify.checks.gather_update.certificate import integer_weights
from bpverify.checks.proofs.lockfile import read_lock
from bpverify.checks.verify.certificates import read_claim
from bpverify.checks.verify.request import Request
from bpverify.cli import verify as options
from bpverify.cli.common import assignments
from bpverify.models.born.scores import read_numbers
from bpverify.models.gather_update.parts import as_gather_update
from bpverify.models.logic.language import read_language
from bpverify.models.logic.search import ExplosionError
from bpverify.models.networks.bif import parse_bif
from bpverify.models.networks.claimed import read_claimed
from bpverify.models.networks.evidence import file_batches
from bpverify.models.networks.uai import parse_uai
from bpverify.models.tasks.builtin import two_variable
from tests import layers
from tests.models.networks.test_reading import JAVABAYES, UAI, XML
from tests.modules import Pool, StockLayer
from tests.networks import RAIN

TESTS = Path(__file__).parent
CHECKPOINT = TESTS / "data" / "format1.safetensors"
LAYER = Request().subject(CHECKPOINT).layer
GARDEN = parse_bif(RAIN)
AUTOMATON = {
    "states": ["p", "q"],
    "input_symbols": ["a", "b"],
    "transitions": {"p": {"a": "q", "b": ["p", "q"]}, "q": {"a": "p"}},
    "initial_state": "p",
    "final_states": ["q"],
}


def saved(save):
    save(stream := io.BytesIO())
    return stream.getvalue()


def text(path):
    return path.read_text("utf-8", "surrogateescape")  # as the command line gets it


def language(**source):
    with contextlib.suppress(ExplosionError):
        read_language(**source).automaton(200)


def ranges(path):
    given = assignments("--range", text(path).split())
    two_variable().within({name: options._span(name, span) for name, span in given.items()})


def evidence(path):
    list(file_batches(GARDEN, path, 2, []))


SAMPLES = {
    "statements.txt": (
        "update(a, 1 - b^2) == sigmoid(x / 2.5e1); real x; assume a + b = 1; solve a # note\n"
        "diff(softmax([a, b])[0], a)",
        lambda path: [read_request(line, (), (), ()) for _, line in read_lines(path)],
    ),
    "garden.bif": (RAIN, bpverify.read_network),
    "javabayes.bif": (JAVABAYES, bpverify.read_network),
    "garden.xml": (XML.replace('"1.0"?', '"1.0" encoding="UTF-8"?'), bpverify.read_network),
    "garden.uai": (UAI, bpverify.read_network),
    "cases.evid": (
        "2\n1 0 1\n2 2 0 1 2",
        lambda path: [*file_batches(parse_uai(UAI), path, 2, [])],
    ),
    "cases.csv": ('Title\nRain,Hose,Wet\nyes,"NA",\n,TRUE,no\n', evidence),
    "wide.csv": ("case;P(Rain=yes);Wet=no\n1;0,5;20%\n", lambda path: read_claimed(GARDEN, path)),
    "long.csv": (
        "case,variable,state,probability\n1,Rain,yes,0.5\n2,Wet,no,1\n",
        lambda path: read_claimed(GARDEN, path),
    ),
    "claimed.json": (
        '{"cases": [{"evidence": {"Wet": "no"}, "marginals": {"Rain": {"yes": 0.5}}}]}',
        lambda path: bpverify.hallucinations(GARDEN, claimed=path),
    ),
    "formula": ("!(b S a) & O ('c' | Y true)", lambda path: language(formula=text(path))),
    "program.brasp": (
        "p(i) = leftmost [a(j) | b(i)] !b(j) : false\nq = rightmost [p(j)] a(j) : p # note\n",
        lambda path: language(program=path),
    ),
    "regex": (r"(a|b)*[a-c]{1,2}\+?[^a]&.+", lambda path: language(regex=text(path))),
    "automaton.json": (json.dumps(AUTOMATON), lambda path: language(automaton=path)),
    "logits.csv": ("1.5, -inf, 2e1\n", read_numbers),
    "logits.npy": (saved(lambda to: np.save(to, [1.0, 2.0])), read_numbers),
    "proofs.lock": ((TESTS / "checks/proofs/sample.lock").read_bytes(), read_lock),
    "proof.lean": (
        (TESTS / "data/format1.lean").read_bytes(),
        lambda p: read_claim(integer_weights(LAYER), p),
    ),
    "layer.safetensors": (safetensors.torch.save(layers.one_hot(1)), Request().subject),
    "layer.pt": (saved(lambda to: torch.save(layers.one_hot(1), to)), Request().subject),
    "old.pt": (
        saved(lambda to: torch.save(layers.one_hot(1), to, _use_new_zipfile_serialization=False)),
        Request().subject,
    ),
    "at": (
        json.dumps({"beliefs": [0.5, 0.25], "pointers": [[0, 1], [1, 1]]}),
        lambda path: bpverify.verify(layers.one_hot(2), at=options._inputs(text(path))),
    ),
    "at of a task": (
        '{"beliefs": [0.5, 0.25]}',
        lambda path: bpverify.verify(Pool(), task="update-belief", at=options._inputs(text(path))),
    ),
    "range": ("table=0.1:0.5 f01=0.25", ranges),
    "part": (
        " ".join(map("=".join, StockLayer.PARTS.items())),
        lambda path: as_gather_update(StockLayer(), assignments("--part", text(path).split())),
    ),
}

ODD = [
    *(bytes([each]) for each in b"\0\xff\r\n \"'\\()[]{},;:=|*-.#<&"),
    *(b"", b"0", b"-1", b"nan", b"NaN", b"inf", b"1e999", b"null", b"true", b"[]", b"{}", b'""'),
    *(
        b"9" * 30,
        b"9" * 400,
        b"9" * 5000,
        b"(" * 3000,
        b"[" * 3000,
        b'"\\ud800"',
        b'"big5"',
        b'"x"',
    ),
    *(each.encode() for each in "²٣é\u2028"),
]
EDITS = st.lists(
    st.tuples(st.integers(0, 9999), st.integers(0, 2), st.sampled_from(ODD)), max_size=3
)


def as_bytes(sample):
    return sample.encode() if isinstance(sample, str) else sample


def damaged(sample, edits):
    """Each edit puts something odd in the place of a few tokens."""
    tokens = re.findall(rb'"[\w.-]*"|[\w.]+|.', as_bytes(sample), re.DOTALL)
    for at, length, odd in edits:
        at %= len(tokens) + 1
        tokens[at : at + length] = [odd]
    return b"".join(tokens)


@pytest.mark.parametrize("name", SAMPLES)
def test_any_input_is_read_or_refused(name, tmp_path):
    (sample, read), path = SAMPLES[name], tmp_path / name
    path.write_bytes(as_bytes(sample))
    read(path)

    @settings(max_examples=100, database=None)
    @given(
        EDITS.map(lambda edits: damaged(sample, edits)) | st.binary() | st.text().map(str.encode)
    )
    def read_or_refused(content):
        path.write_bytes(content)
        with contextlib.suppress(bpverify.InputError):
            read(path)

    read_or_refused()
