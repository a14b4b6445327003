import math
import statistics

import numpy as np
import pytest
import torch

from bpverify import InputError
from bpverify.models.phase import tasks
from bpverify.models.phase.datasets import fft_digits, read_signals


def draw(task, count=64):
    sequences, labels = task.draw(count, torch.Generator().manual_seed(0))
    assert sequences.shape[:2] == (count, task.tokens)
    assert labels.shape[:2] == (count, task.reads)
    return sequences, labels


def test_copy_and_phase_memory_repeat_their_start():
    sequences, labels = draw(tasks.copy_memory(20))
    assert torch.equal(sequences[:, :10], labels)
    assert sequences[:, 10:].min() >= 10
    signals, labels = draw(tasks.phase_memory(20))
    assert torch.equal((signals[:, :5, 0].angle() * 4 / math.pi).round().long() % 8, labels)
    assert not signals[:, 5:].any()


def test_the_needle_is_in_the_middle_or_after_the_mark():
    sequences, labels = draw(tasks.needle(32, fixed=True))
    assert torch.equal(sequences[:, 15], labels[:, 0])
    sequences, labels = draw(tasks.needle(32, fixed=False))
    rows, places = (sequences == 16).nonzero().T
    assert torch.equal(sequences[rows, places + 1], labels[:, 0])
    assert len(places.unique()) > 20


def test_listops_values_match_a_stack_machine():
    operators = {10: max, 11: min, 12: statistics.median_high, 13: lambda v: sum(v) % 10}
    for row, label in zip(*draw(tasks.listops(32), 300), strict=True):
        stack = [[]]
        for token in row[row != tasks.BLANK].tolist():
            if token in operators:
                stack.append([token])
            elif token == tasks.CLOSE:
                operator, *values = stack.pop()
                stack[-1].append(operators[operator](values))
            else:
                stack[-1].append(token)
        assert stack == [label.tolist()]


def test_the_labelled_pitches_explain_the_spectrum():
    spectra, labels = draw(tasks.multi_pitch(64), 8)
    for spectrum, sounding in zip(spectra[..., 0].numpy(), labels[:, 0].numpy(), strict=True):
        angles = np.outer(np.arange(64) / 2000, 2 * np.pi * 100 * 8 ** (sounding.nonzero()[0] / 16))
        waves = np.hstack([np.cos(angles), np.sin(angles)])
        assert waves.shape == (64, 6)
        assert np.linalg.lstsq(waves, np.fft.irfft(spectrum, norm="ortho"))[1] < 1e-6


def test_digits_are_split_without_overlap():
    task = fft_digits(8)
    parts = [draw(task, 4000)[0], *(x for x, _ in task.held_out.values())]
    training, validation, test = ({each.numpy().tobytes() for each in part} for part in parts)
    assert (len(validation), len(test), task.classes) == (270, 270, 10)
    assert not training & (validation | test)
    assert not validation & test


X, Y = np.ones((20, 4), np.complex64), np.arange(20) % 3


def test_signals_with_channels_several_labels_and_their_own_test_set(tmp_path):
    several = np.eye(3)[Y]
    x = np.full((20, 4, 2), 3j)
    np.savez(path := tmp_path / "a.npz", x=x, y=several, x_test=2 * x[:5], y_test=several[:5])
    task = read_signals(path)
    assert (task.tokens, task.channels, task.classes) == (4, 2, 3)
    assert torch.allclose(draw(task)[0], torch.tensor(1j))
    assert torch.allclose(task.held_out["test"][0], torch.full((5, 4, 2), 2j))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X}, "no array y"),
        ({"x": X, "y": Y, "x_test": X}, "no array y_test"),
        ({"x": X, "y": Y, "x_test": X[:, :2], "y_test": Y}, "shaped like"),
        ({"x": X, "y": Y[:5]}, "y must be numbers"),
        ({"x": X, "y": Y - 1}, "whole numbers"),
        ({"x": X, "y": Y * 10**9}, "the limit is"),
        ({"x": X, "y": np.full((20, 2), 2)}, "only 0 and 1"),
        ({"x": X * np.nan, "y": Y}, "not finite"),
        ({"x": X[:3], "y": Y[:3]}, "at least 10"),
        ({"x": X.astype(str), "y": Y}, "x must be numbers"),
        ({"x": X.astype(object), "y": Y}, "plain arrays"),
    ],
)
def test_bad_signals_are_refused(tmp_path, arrays, message):
    np.savez(path := tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_signals(path)


def test_a_truncated_file_is_refused(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=X, y=Y)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match="plain arrays"):
        read_signals(path)
