import json
import re
from collections import Counter
from dataclasses import replace

import pytest

from benchmarks.ledger import record_figure
from bpverify import InputError, Verdict
from bpverify.bridge.claims import ROLES, load_evidence
from bpverify.bridge.library import sources_hash
from bpverify.checks.claims.ledger import Status, ledger
from bpverify.report import claims_page
from tests.conftest import ROOT

CLAIMS = {
    "a.true": "",
    "a.part": 'gap = "Only for two."',
    "a.false": "",
    "a.corrected": "",
    "a.measured": "",
    "a.small": 'inconclusive = "Too small."',
    "a.vague": 'inconclusive = "Undefined."',
    "a.open": "",
    "b.beyond": 'untested = "No."',
}
TAGS = [
    ("a.true", "proves", "yes"),
    ("a.part", "proves_part", "two"),
    ("a.false", "corrects", "instead"),
    ("a.false", "refutes", "no"),
    ("a.corrected", "corrects", "nearly"),
    ("a.vague", "qualifies", "beside"),
]


@pytest.fixture
def evidence(tmp_path):
    claims = "".join(
        f'[[claim]]\nid = "{each}"\nsource = "x.txt"\nplace = "line 1"\nstatement = "a*b<c"\n'
        f"{reason}\n"
        for each, reason in CLAIMS.items()
    )
    (tmp_path / "claims.toml").write_text(f'[articles]\n"x.txt" = "X"\n{claims}')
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
    record_figure("a.small", command="bench", figure="3", agrees=None, folder=tmp_path)
    return load


def test_only_a_tag_or_a_figure_settles_a_claim(evidence, tmp_path):
    for claim, figure in [("a.measured", "old"), ("a.measured", "0.5"), ("a.false", "0.1")]:
        record_figure(claim, command="bench", figure=figure, agrees=False, folder=tmp_path)
    result = ledger(evidence())
    assert [(each.status, each.theorem, each.corrected) for each in result.claims] == [
        ("proved", "yes", None),
        ("proved in part", "two", None),
        ("refuted", "no", "instead"),
        ("open", None, "nearly"),
        ("empirical", None, None),
        ("inconclusive", None, None),
        ("inconclusive", None, None),
        ("open", None, None),
        ("untested", None, None),
    ]
    assert [each.figure for each in result.claims[4].figures] == ["0.5"]
    page = claims_page.to_markdown(result)
    assert "| X | 1 | 1 | 1 | 1 | 2 | 1 | 2 |" in page
    assert "> a\\*b\\<c (line 1)\n\n**Proof**, `yes`. 1 = 1.\n\n```lean\nTrue\n```" in page
    assert "**Measured** by `bench`, and disagrees. 0.5" in page
    assert "(line 1)\n\nOnly for two.\n\n**Proof of a part**, `two`." in page
    assert "Too small.\n\n**Measured** by `bench`, and does not settle it. 3" in page
    assert [each.id for each in ledger(evidence(), status="proved in part").claims] == ["a.part"]
    narrowed = ledger(evidence(), "a.*", status="open")
    assert [each.id for each in narrowed.claims] == ["a.corrected", "a.open"]


@pytest.mark.parametrize(
    ("tag", "message"),
    [
        (("a.typo", "proves", "lost"), "the tag on lost names the claim 'a.typo'"),
        (("a.open", "suggests", "vague"), "unknown role"),
        (("a.true", "refutes", "contrary"), "proved by yes and refuted by contrary"),
        (("a.part", "proves", "all"), "proved by all and proved in part by two"),
        (("a.open", "proves_part", "some"), "a.open is proved in part, .* needs `gap`"),
        (("a.small", "refutes", "no"), "a.small is refuted, .* must not have `inconclusive`"),
    ],
)
def test_a_bad_tag_is_an_error(evidence, tag, message):
    with pytest.raises(InputError, match=message):
        ledger(evidence(tag))


@pytest.mark.parametrize(
    ("claim", "agrees", "message"),
    [("a.open", None, "needs `inconclusive`"), ("a.small", True, "must not have `inconclusive`")],
)
def test_a_figure_and_its_claims_reason_must_match(evidence, tmp_path, claim, agrees, message):
    record_figure(claim, command="bench", figure="1", agrees=agrees, folder=tmp_path)
    with pytest.raises(InputError, match=message):
        ledger(evidence())


def test_a_figure_for_an_unlisted_claim_is_refused(evidence, tmp_path):
    with pytest.raises(InputError, match="does not list"):
        record_figure("a.typo", command="bench", figure="1", agrees=True, folder=tmp_path)
    assert [each.claim for each in evidence().figures] == ["a.small"]


def test_tags_from_other_sources_leave_the_ledger_undecided(evidence):
    assert ledger(replace(evidence(), sources_hash="other")).verdict is Verdict.UNDECIDED


def test_the_command_lists_every_article(cli):
    listed = cli("claims", "--json").json["claims"]
    assert len({each["source"] for each in listed}) == 5
    by_theorem = ("proved", "proved in part", "refuted")
    assert all(bool(each["theorem"]) == (each["status"] in by_theorem) for each in listed)
    assert cli("claims", "--status", "likely").returncode == 2
    assert cli("claims", "nothing.*").returncode == 2


def test_the_page_check_tells_a_stale_page_from_a_current_one(tmp_path):
    page = tmp_path / "claims.md"
    assert claims_page.main([str(page)]) == 0
    assert claims_page.main([str(page), "--check"]) == 0
    page.write_text(page.read_text("utf-8").replace(": untested", ": proved", 1), "utf-8")
    assert claims_page.main([str(page), "--check"]) == 1


def test_the_readme_has_the_ledgers_counts():
    counts = Counter(each.status for each in ledger(load_evidence()).claims)
    readme = " ".join((ROOT / "README.md").read_text("utf-8").split())
    stated = re.search(r"articles' (\d+) claims, ([^.]*)\.", readme)
    assert int(stated[1]) == counts.total()
    assert [int(each) for each in re.findall(r"\d+", stated[2])] == [
        counts[status] for status in Status if counts[status]
    ]


def test_every_theorem_that_the_manual_lists_exists():
    declared = re.findall(r"[\w.']+", (ROOT / "proofs.lock").read_text("utf-8"))
    names = {each.split(".", at)[-1] for each in declared for at in range(4)}
    page = (ROOT / "docs" / "theorems.md").read_text("utf-8")
    listed = re.findall(r"`([\w.]+)`", "".join(re.findall(r"^\| `[^|]*", page, re.MULTILINE)))
    assert len(listed) > 50
    assert set(listed) - set(ROLES) <= names
