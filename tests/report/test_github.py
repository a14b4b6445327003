from bpverify import Verdict
from bpverify.checks.proofs.outcome import Fault, Kind, ProofsResult
from bpverify.report.github import to_annotations


def test_a_fault_is_one_command_whatever_the_project_wrote(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_WORKSPACE", str(tmp_path))
    fault = Fault(
        name="«a,line=9::b»",
        kind=Kind.SORRY,
        detail="100%\r\n::add-mask::x",
        file="A,B.lean",
        line=3,
        chain=("top", "gap"),
    )
    result = ProofsResult(
        verdict=Verdict.REFUTED,
        summary="1 fault",
        findings=(fault.finding(),),
        project=tmp_path / "lean",
        faults=(fault,),
    )
    error, stop, *report, resume = to_annotations(result).splitlines()
    assert error == (
        "::error file=lean/A%2CB.lean,line=3,title=sorry%3A «a%2Cline=9%3A%3Ab»"
        "::100%25\\r%0A::add-mask::x%0Atop → gap"
    )
    assert resume == f"::{stop.removeprefix('::stop-commands::')}::"
    assert report[0] == "REFUTED  1 fault"
