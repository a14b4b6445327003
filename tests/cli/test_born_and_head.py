import numpy as np
import pytest
import transformers
from safetensors.torch import load_file, save_file

from bpverify.models.born.scores import read_numbers
from bpverify.models.files.hugging_face import load


def test_born_writes_its_circuit_and_plots(cli, tmp_path):
    qasm, plot = tmp_path / "state.qasm", tmp_path / "plots.svg"
    options = ["born", "--logits", "-1,2,-inf", "--temperature", 3, "--shots", 500, "--json"]
    run = cli(*options, "--qasm", qasm, "--plot", plot)
    assert (run.returncode, run.json["verdict"]) == (0, "holds")
    assert run.json["born"] == pytest.approx([1 / (1 + np.e), 1 / (1 + 1 / np.e), 0])
    assert 0 < run.json["kl"] < run.json["tv"] < 0.1
    assert qasm.read_text().startswith("OPENQASM 2.0;")
    assert "Error against shots" in plot.read_text("utf-8")
    assert cli(*options).json == run.json != cli(*options, "--seed", 1).json


def test_logits_from_files(cli, tmp_path):
    np.save(tmp_path / "row.npy", np.float32([[0, 0]]))
    (tmp_path / "column.csv").write_bytes("0\r\n\r\n−0.0\r\n".encode("utf-8-sig"))
    for name in ("row.npy", "column.csv"):
        assert cli("born", "--file", tmp_path / name, "--json").json["softmax"] == [0.5, 0.5]
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    (tmp_path / "table.csv").write_text("0,5\n1,5\n")
    (tmp_path / "mixed.txt").write_text("0,5 1,5")
    (tmp_path / "cut.npy").write_bytes((tmp_path / "row.npy").read_bytes().replace(b"}", b" "))
    for name in ("pickled.npy", "table.csv", "mixed.txt", "cut.npy", "absent.txt"):
        assert cli("born", "--file", tmp_path / name).returncode == 2


@pytest.mark.parametrize(
    "text",
    ["1.5;-2;", "1,5;-2\n;", "1,5\t-2", '"1,5","-2"', "[1.5,\t-2]", " 1.5  -2 ", "1,5;\n-2;"],
)
def test_logits_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "row.csv").write_text(text)
    assert read_numbers(tmp_path / "row.csv").tolist() == [1.5, -2]


@pytest.mark.parametrize(
    "above", ["logit\n", "Logits, layer 3\n\ncat,dog\n", "# at 0.5\n", "Run 7;;\r\n;;\r\n"]
)
@pytest.mark.parametrize("numbers", ["1.5\n-2\n", "1.5,-2", "１．５\n-2"])
def test_titles_above_logits_are_skipped(tmp_path, above, numbers):
    (tmp_path / "row.csv").write_text(above + numbers)
    assert read_numbers(tmp_path / "row.csv").tolist() == [1.5, -2]


@pytest.mark.parametrize("first", ["#DIV/0!", "NaN", "n/a", '""', "about 2.0", "2x", "-"])
def test_a_damaged_first_logit_is_no_title(cli, tmp_path, first):
    (tmp_path / "column.csv").write_text(f"logit\n{first}\n1.5\n-2\n")
    assert "line 2" in cli("born", "--file", tmp_path / "column.csv").stderr


@pytest.mark.parametrize("prefix", ["_orig_mod.", "transformer._orig_mod."])
def test_a_model_saved_after_compiling(tmp_path, prefix):
    config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1, vocab_size=70)
    (model := transformers.GPT2LMHeadModel(config)).save_pretrained(tmp_path)
    inner = prefix.removesuffix("_orig_mod.")
    weights = load_file(file := tmp_path / "model.safetensors")
    renamed = {prefix + name.removeprefix(inner): each for name, each in weights.items()}
    save_file(renamed, file, {"format": "pt"})
    loaded = load(tmp_path, head=True).model.state_dict()
    assert all(each.equal(loaded[name]) for name, each in model.state_dict().items())


def test_a_model_folder(cli, tmp_path):
    config = transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1, vocab_size=70)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    run = cli("head", tmp_path, "--top-p", 0.9, "--dtype", "bfloat16", "--json")
    assert (run.returncode, {check["verdict"] for check in run.json["checks"]}) == (0, {"holds"})
    run = cli("head", tmp_path, "--labels", "shifted")
    assert run.returncode == 1
    assert "Fix: the labels are shifted twice" in run.stdout
    assert "needs a tokenizer" in cli("born", "--model", tmp_path).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["born"], "give one of"),
        (["born", "--logits", "1,x"], "real numbers"),
        (["born", "--logits", "1,,3"], "is empty"),
        (["born", "--logits", "1,nan"], "NaN"),
        (["born", "--logits", "1", "--readout-noise", 0.5], "below 0.5"),
        (["born", "--logits", "1", "--plot", "plots.txt"], ".png"),
        (["head", "./absent"], "no config.json"),
        (["head", "./absent", "--temperature", -1], "must be positive"),
    ],
)
def test_bad_input(cli, arguments, cause):
    run = cli(*arguments)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert cause in run.stderr
