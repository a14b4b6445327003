import json
from dataclasses import replace

import pytest

from benchmarks.ledger import record_figure
from bpverify import InputError, Verdict
from bpverify.bridge.claims import load_evidence
from bpverify.bridge.library import sources_hash
from bpverify.checks.claims.ledger import ledger
from bpverify.report import claims_page

IDS = ("a.true", "a.false", "a.corrected", "a.measured", "a.open", "b.beyond")
TAGS = [
    ("a.true", "proves", "yes"),
    ("a.false", "corrects", "instead"),
    ("a.false", "refutes", "no"),
    ("a.corrected", "corrects", "nearly"),
]


@pytest.fixture
def evidence(tmp_path):
    claims = "".join(
        f'[[claim]]\nid = "{each}"\nsource = "x.txt"\nplace = "line 1"\nstatement = "a*b<c"\n'
        for each in IDS
    )
    (tmp_path / "claims.toml").write_text(f'[articles]\n"x.txt" = "X"\n{claims}untested = "No."')
    (tmp_path / "figures.json").write_text('{"version": 1, "figures": []}')

    def load(*extra):
        tags = [
            {"claim": claim, "role": role, "theorem": name, "doc": "1 = 1.", "statement": "True"}
            for claim, role, name in [*TAGS, *extra]
        ]
        specification = {"sources_sha256": sources_hash(), "tags": tags}
        (tmp_path / "specification.json").write_text(json.dumps(specification))
        return load_evidence(tmp_path)

    load()
    return load


def test_only_a_tag_or_a_figure_settles_a_claim(evidence, tmp_path):
    for claim, figure in [("a.measured", "old"), ("a.measured", "0.5"), ("a.false", "0.1")]:
        record_figure(claim, command="bench", figure=figure, agrees=False, folder=tmp_path)
    result = ledger(evidence())
    assert [(each.status, each.theorem, each.corrected) for each in result.claims] == [
        ("proved", "yes", None),
        ("refuted", "no", "instead"),
        ("open", None, "nearly"),
        ("empirical", None, None),
        ("open", None, None),
        ("untested", None, None),
    ]
    assert [each.figure for each in result.claims[3].figures] == ["0.5"]
    page = claims_page.to_markdown(result)
    assert "| X | 1 | 1 | 1 | 1 | 2 |" in page
    assert "> a\\*b\\<c (line 1)\n\n**Proof**, `yes`. 1 = 1.\n\n```lean\nTrue\n```" in page
    assert "**Measured** by `bench`, and disagrees. 0.5" in page
    narrowed = ledger(evidence(), "a.*", status="open")
    assert [each.id for each in narrowed.claims] == ["a.corrected", "a.open"]


@pytest.mark.parametrize(
    ("tag", "message"),
    [
        (("a.typo", "proves", "lost"), "the tag on lost names the claim 'a.typo'"),
        (("a.open", "suggests", "vague"), "unknown role"),
        (("a.true", "refutes", "contrary"), "proved by yes and refuted by contrary"),
    ],
)
def test_a_bad_tag_is_an_error(evidence, tag, message):
    with pytest.raises(InputError, match=message):
        ledger(evidence(tag))


def test_a_figure_for_an_unlisted_claim_is_refused(evidence, tmp_path):
    with pytest.raises(InputError, match="does not list"):
        record_figure("a.typo", command="bench", figure="1", agrees=True, folder=tmp_path)
    assert evidence().figures == ()


def test_tags_from_other_sources_leave_the_ledger_undecided(evidence):
    assert ledger(replace(evidence(), sources_hash="other")).verdict is Verdict.UNDECIDED


def test_the_command_lists_every_article(cli):
    listed = cli("claims", "--json").json["claims"]
    assert len({each["source"] for each in listed}) == 5
    assert all(
        bool(each["theorem"]) == (each["status"] in ("proved", "refuted")) for each in listed
    )
    assert cli("claims", "--status", "likely").returncode == 2
    assert cli("claims", "nothing.*").returncode == 2


def test_the_page_check_tells_a_stale_page_from_a_current_one(tmp_path):
    page = tmp_path / "claims.md"
    assert claims_page.main([str(page)]) == 0
    assert claims_page.main([str(page), "--check"]) == 0
    page.write_text(page.read_text("utf-8").replace(": untested", ": proved", 1), "utf-8")
    assert claims_page.main([str(page), "--check"]) == 1
