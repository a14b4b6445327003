"""Reports, as a real browser shows them."""

import os
import shlex
import shutil

import pytest
from playwright.sync_api import sync_playwright

import bpverify
from bpverify.models.files.checkpoints import write_checkpoint
from tests import modules

HOSTILE = '<img src=x onerror=alert(1)><script>document.title="ran"</script>$\\frac{$&amp;'
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not chromium:
        pytest.skip("Chromium is not on PATH, or named in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def opened(browser, cli, tmp_path):
    """Run a command with --report, and open its page, which must stand alone and fit a phone."""

    def run(*arguments):
        path, requests = tmp_path / "report.html", []
        cli(*arguments, "--report", path)
        page = browser.new_page(viewport={"width": 380, "height": 800})
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert [each for each in requests if not each.startswith("data:")] == [path.as_uri()]
        assert page.evaluate("[...document.images].every(each => each.naturalWidth > 50)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert page.locator("script").count() == 0
        return page

    return run


def replayed(page, cli):
    program, *arguments = shlex.split(page.inner_text("pre"))
    assert (program, "--report" in arguments) == ("bpverify", False)
    return cli(*arguments, "--json").json


def test_a_layers_counterexample_replays(opened, cli, tmp_path):
    layer = bpverify.construct(4).module
    write_checkpoint(layer, tmp_path / "right.pt")
    assert opened("verify", tmp_path / "right.pt").locator("figure").count() == 4
    layer.ffn["weight"].data[0] = 1.3
    write_checkpoint(layer, path := tmp_path / "it's wrong.pt")
    page = opened("verify", path)
    assert page.inner_text("h1") == "REFUTED"
    assert "ffn_stable" in page.inner_text("ul")
    again = replayed(page, cli)
    assert again["counterexample"] == cli("verify", path, "--json").json["counterexample"]
    assert (
        cli("verify", tmp_path / "right.pt", *shlex.split(page.inner_text("pre"))[-2:]).returncode
        == 3
    )


def test_any_modules_counterexample_replays(opened, cli, tmp_path):
    write_checkpoint(modules.Pool(2), path := tmp_path / "pool.pt")
    command = ("verify", path, "--task", "update-belief", "--model", f"{modules.__file__}:Pool")
    page = opened(*command)
    assert page.locator("figure").count() == 1
    assert replayed(page, cli)["counterexample"] == cli(*command, "--json").json["counterexample"]
    for outside in ('{"beliefs": [0.5, 2]}', '{"beliefs": [0.5]}', "[1]", "{"):
        assert cli(*command, "--at", outside).returncode == 2


def test_users_text_stays_text(opened, tmp_path):
    path = tmp_path / "$x^$ <b>.pt"
    write_checkpoint(bpverify.construct(2).module, path)
    assert "<b>" in opened("verify", path, path).inner_text("table")
    name = HOSTILE.replace('"', "'")
    network = tmp_path / "net.bif"
    network.write_text(
        f'network n {{}} variable "{name}" {{ type discrete [2] {{a, b}}; }}'
        f'probability ("{name}") {{ table 0.2, 0.8; }}'
    )
    page = opened("infer", network)
    assert "<script>" in page.inner_text("table")
    assert page.locator("img").count() == 1
    assert page.title() == "EXACT: bpverify"


@pytest.mark.parametrize(
    ("command", "pictures"),
    [
        (("born", "--logits", "1,2,3"), 1),
        (("claims", "bp.*"), 0),
        (("derive", "update(a, b) == a"), 0),
        (("logic", "classify", "b S a", "--alphabet", "abc"), 1),
        (("phase", "check", "--gate", "relu(s)"), 1),
    ],
)
def test_other_checks_have_a_page(opened, cli, command, pictures):
    page = opened(*command)
    assert page.locator("figure").count() == pictures
    assert replayed(page, cli)["verdict"] == cli(*command, "--json").json["verdict"]


def test_a_report_never_replaces_another_kind_of_file(cli, tmp_path):
    write_checkpoint(bpverify.construct(2).module, path := tmp_path / "layer.pt")
    before = path.read_bytes()
    assert cli("verify", path, "--report", path).returncode == 2
    assert path.read_bytes() == before


def test_a_notebook_gets_a_fragment():
    fragment = bpverify.verify(bpverify.construct(2).module)._repr_html_()
    assert ("CERTIFIED" in fragment, "<body" in fragment) == (True, False)
