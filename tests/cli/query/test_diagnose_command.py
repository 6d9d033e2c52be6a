"""`ccbnet diagnose`."""

import pytest
from clinic import FLU_GIVEN_FEVER
from clinic_commands import flu, lines, run

pytestmark = pytest.mark.usefixtures("folder")


def test_diagnose_prints_three_lists_and_options_join_the_profile(folder):
    (folder / "p.toml").write_text('skip = ["gene"]\n[faults]\nflu = "yes"\n[costs]\ndose = 4\n')
    command = "diagnose --model clinic.bif --profile p.toml --given fever=true --cost rash=0.5"
    (line,) = lines(run(f"{command} --json"))
    assert list(line) == ["faults", "tests", "findings"]
    assert line["faults"] == [{"variable": "flu", "state": "yes", "p": flu(fever="True")}]
    assert [(test["variable"], test["cost"]) for test in line["tests"]] == [
        ("rash", 0.5),
        ("dose", 4),
        ("größe", 1),
    ]
    assert line["findings"] == [
        {"variable": "fever", "impact": pytest.approx(FLU_GIVEN_FEVER - 0.2)}
    ]
    shown = run(f"{command} --top 1").stdout
    assert all(
        part in shown for part in ("flu=yes  0.6923", "cost 0.5\n  and 1 more", "fever  +0.4923")
    )
    (line,) = lines(run(f"{command} --given flu=yes --given rash=01 --json"))
    assert (line["error"]["kind"], line["error"]["conflict"]) == (
        "impossible_evidence",
        ["flu", "rash"],
    )
