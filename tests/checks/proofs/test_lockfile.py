from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bpverify import InputError
from bpverify.checks.proofs.lockfile import Lock, Pin, read_lock, write_lock

SAMPLE = Path(__file__).with_name("sample.lock")


def test_the_committed_sample_opens():
    lock = read_lock(SAMPLE)
    assert lock.theorems["strong"].text == "strong (n : Nat) : n ≤ n + 1"
    assert lock.definitions["limit"].text == "def limit : Nat := 10"


@given(texts=st.dictionaries(st.text(), st.text(), max_size=4))
def test_any_name_and_text_survive_a_round_trip(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "round-trip.lock"
    pins = {name: Pin.of(text, "meaning") for name, text in texts.items()}
    write_lock(path, Lock(lean="4.33.0", theorems=pins, definitions={}))
    read = read_lock(path).theorems
    assert read.keys() == pins.keys()
    assert all(pin.holds("meaning") and not pin.holds("other") for pin in read.values())


def test_a_copy_saved_on_windows_reads_the_same(tmp_path):
    copy = tmp_path / "proofs.lock"
    copy.write_text(SAMPLE.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    assert read_lock(copy) == read_lock(SAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"version = 1", b"version = 3", "format version 3"),
        (b"version = 1", b"version = true", "no format version"),
        (b"[theorems.strong]", b"[theorem.strong]", "must hold version, lean"),
        (b"[theorems.strong]", b"<<<<<<< HEAD", "at line"),
        (b"digest =", b"hash =", "must hold a text and a digest"),
        pytest.param(b"version = 1", b"version = " + b"[" * 3000, "recursion", id="nested"),
        (b"Review", b"\xff", "can't decode"),
    ],
)
def test_a_damaged_lock_is_refused(tmp_path, old, new, message):
    path = tmp_path / "proofs.lock"
    path.write_bytes(SAMPLE.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_lock(path)
