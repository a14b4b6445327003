import json

import pytest
import torch
from safetensors.torch import save_file

from tests import layers
from tests.layers import load_subject

WEIGHTS = layers.constructed(3)


def sharded(folder, name="model.safetensors", save=save_file):
    places = {tensor: f"{tensor.partition('.')[0]}-{name}" for tensor in WEIGHTS}
    for shard in {*places.values()}:
        save({n: each for n, each in WEIGHTS.items() if places[n] == shard}, folder / shard)
    (index := folder / f"{name}.index.json").write_text(json.dumps({"weight_map": places}))
    return index


@pytest.mark.parametrize("whole", [True, False])
@pytest.mark.parametrize(
    ("name", "save"), [("model.safetensors", save_file), ("pytorch_model.bin", torch.save)]
)
def test_a_folder_gives_its_weights(tmp_path, name, save, whole):
    (tmp_path / "config.json").write_text('{"tokens": 3}')
    index = save(WEIGHTS, tmp_path / name) if whole else sharded(tmp_path, name, save)
    for source in filter(None, [tmp_path, index]):
        torch.testing.assert_close(dict(load_subject(source).layer.state_dict()), WEIGHTS)


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("ffn-model.safetensors", None, "the shard ffn-model.safetensors is missing"),
        ("ffn-model.safetensors", WEIGHTS, "does not hold the tensors that the index lists"),
        ("model.safetensors.index.json", None, "with none of model.safetensors"),
        ("model.safetensors.index.json", '{"weight_map": {"a": "../x"}}', "no file in its folder"),
        ("model.safetensors.index.json", '{"weight_map": ', "is not JSON"),
        ("model.safetensors.index.json", "{}", "has no weight_map"),
        ("config.json", '{"transformers_weights": "b.safetensors"}', "give that file"),
        ("adapter_config.json", "{}", "holds an adapter"),
    ],
)
def test_a_folder_that_is_not_whole_is_refused(cli, tmp_path, file, content, cause):
    sharded(tmp_path)
    (tmp_path / file).unlink(missing_ok=True)
    if isinstance(content, str):
        (tmp_path / file).write_text(content)
    elif content:
        save_file(content, tmp_path / file)
    run = cli("verify", tmp_path)
    assert (run.returncode, cause in run.stderr) == (2, True)
