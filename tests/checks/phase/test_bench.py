import numpy as np
import pytest
from safetensors.torch import load_file

from bpverify import InputError, phase_bench
from bpverify.checks.phase import bench
from bpverify.checks.phase.presets import PRESETS, STUDIES
from bpverify.checks.phase.tuning import tune
from bpverify.models.phase.runs import Score, build_model, held_out, load_task, measure

QUICK = {"tasks": ["phase-memory"], "size": 5, "cells": ["pct"], "steps": 3, "seeds": 2}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BPVERIFY_CACHE", str(tmp_path / "cache"))


def test_rates_are_chosen_on_validation_and_alike_for_every_cell():
    asked = []

    def train_all(runs):
        asked.extend(runs)
        return [Score(run.rate == 1e-2, 0, run.rate + run.seed, 0, 0) for run in runs]

    accuracies = tune([*PRESETS["small"].settings("cells", None, 3)], train_all)
    assert (len(accuracies), len(asked), len(set(asked))) == (42, 210, 210)
    assert {each.seeds for each in accuracies} == {(0.01, 1.01, 2.01)}


@pytest.mark.parametrize("preset", PRESETS)
def test_every_setting_builds(preset):
    settings = [each for study in STUDIES for each in PRESETS[preset].settings(study, ("pct",), 1)]
    for each in settings:
        assert len(build_model(each.run).stack.blocks) == each.run.depth


def test_a_user_s_signals_are_learned_and_the_checkpoint_repeats_the_figure(tmp_path):
    source = np.random.default_rng(0)
    y = source.integers(2, size=200)
    x = np.exp(1j * np.pi * y[:, None]) + source.normal(size=(200, 6)) / 2
    options = {"cells": ["pct"], "steps": 40, "seeds": 1, "rates": [1e-2]}
    np.savez(path := tmp_path / "signals.npz", x=x, y=y)
    (found,) = phase_bench(data=path, checkpoints=tmp_path, **options).accuracies
    assert found.mean > 0.95 > found.chance
    model = build_model(found.run)
    model.load_state_dict(load_file(tmp_path / found.run.file_name))
    assert measure(model, held_out(load_task(found.run), "test"))[0] == found.mean
    np.savez(path, x=x, y=source.permutation(y))
    assert phase_bench(data=path, **options).accuracies[0].mean < 0.8


def test_an_interrupted_comparison_resumes(monkeypatch):
    trained, train = [], bench.train

    def interrupted(run, *rest):
        trained.append(run)
        if len(trained) == 3:
            raise KeyboardInterrupt
        return train(run, *rest)

    monkeypatch.setattr(bench, "train", interrupted)
    with pytest.raises(KeyboardInterrupt):
        phase_bench(**QUICK)
    resumed = phase_bench(**QUICK)
    assert (len(trained), len(set(trained))) == (5, 4)
    assert resumed == phase_bench(**QUICK)


def test_a_cluster_gives_the_same_figures():
    assert phase_bench(**QUICK, cluster=1) == phase_bench(**QUICK)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preset": "huge"}, "unknown preset"),
        ({"studies": ["width"]}, "unknown study"),
        ({"tasks": ["radio"]}, "unknown task"),
        ({"cells": ["linear"]}, "unknown cell"),
        ({"tasks": ["listops"], "size": 4}, "at least 5"),
        ({"size": 9}, "needs --task"),
        ({"rates": [float("nan")]}, "positive and finite"),
        ({"seeds": 0}, "at least 1"),
        ({"data": "absent.npz"}, "no such file"),
        ({"tasks": ["copy"], "device": "cuda:99"}, "no GPU"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        phase_bench(**options)
