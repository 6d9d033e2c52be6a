"""`ccbnet query --batch` on files."""

import json
import math
import random
import tracemalloc

import openpyxl
import pytest
from clinic import CLINIC, NoisyModel, model_of, node
from clinic_commands import QUERY, flu, lines, run, table

from ccbnet.inference.errors import InvalidInput, Unavailable
from ccbnet.inference.formats import write_bif
from ccbnet.inference.local import LocalModel

pytestmark = pytest.mark.usefixtures("folder")


def test_a_table_gives_a_row_for_each_case_and_a_bad_one_fails_alone(batch):
    cases = "ID;Fever;rash;ward\n1;hot;;A\n007;TRUE;None;B\n3;;NA;\n4;;01;=1+1\n5;x\n"
    result = batch("cases.csv", cases, "flu --id ward")
    bad, *good, short = table(result)
    assert (bad["ID"], bad["error"], bad["P(flu=yes)"]) == ("1", "invalid_query", "")
    assert bad["message"].startswith("Line 2: 'fever' has no state 'hot'")
    assert [(row["ID"], row["ward"], float(row["P(flu=yes)"])) for row in good] == [
        ("007", "B", flu(fever="True", rash="None")),
        ("3", "", flu(rash="NA")),
        ("4", "'=1+1", 0),
    ]
    assert (short["ID"], short["error"]) == ("5", "invalid_query")
    assert (result.exit_code, result.stderr) == (1, "2 of 5 queries failed.\n")
    assert lines(batch("cases.csv", cases, "flu --id ward --json"))[3]["id"] == {
        "ID": "4",
        "ward": "=1+1",
    }


def test_an_unknown_column_stops_the_batch(batch):
    (line,) = lines(batch("cases.csv", "fever,rsh\nTrue,NA\n", "flu --json"))
    assert "'rsh'. Did you mean 'rash'?" in line["error"]["message"]


def test_a_target_column_is_evidence_unless_it_is_held_out(batch):
    result = batch("cases.csv", "flu,fever\nno,True\n,True\n", "flu")
    assert [float(row["P(flu=yes)"]) for row in table(result)] == [0, flu(fever="True")]
    assert "also a column" in result.stderr
    (row,) = table(batch("cases.csv", "flu,fever\nno,True\n", "flu --id flu --map"))
    assert (row["flu"], row["MAP(flu)"], float(row["P(MAP)"])) == ("no", "yes", flu(fever="True"))


def test_evidence_from_options_and_repeated_columns_must_agree(batch):
    cases = "dose,DOSE,fever\n1,1,\n1,2,\n1,,False\n"
    agreed, *clashes = lines(batch("cases.csv", cases, "flu --given fever=True --json"))
    assert agreed["marginals"]["flu"]["yes"] == flu(dose="1", fever="True")
    assert ["given twice" in line["error"]["message"] for line in clashes] == [True, True]


def test_excels_numbers_and_booleans_find_their_states():
    book = openpyxl.Workbook()
    for row in [["fever", "dose", "rash"], [True, 2.5, None], [None, 1.0, 1]]:
        book.active.append(row)
    book.save("cases.xlsx")
    found = [float(row["P(flu=yes)"]) for row in table(run(f"{QUERY} flu --batch cases.xlsx"))]
    assert found == [flu(fever="True", dose="2.50"), 0]


def test_noisy_results_have_columns_for_their_error_bars(batch, serve):
    serve(NoisyModel(CLINIC))
    (row,) = table(batch("cases.csv", "fever\nTrue\n", "flu dose --joint"))
    low, p, high = (float(row[f"P(flu=no, dose=1){end}"]) for end in (" low", "", " high"))
    assert low < p < high
    assert "incomplete" in row["message"]


def test_json_lines(batch):
    queries = [
        '{"evidence": {"dose": 2.50, "fever": true}, "id": 7}',
        '{"targets": ["dose"], "evidence": {"fever": [8, 2e0]}, "map": true}',
        "",
        '{"evidence": {"dose": 1, "dose": 2}}',
        '{"evidence": {"fever": [NaN, 1]}, "id": "x\\r=1\\ud800"}',
        '{"target": "flu"}',
        "[" * 100_000,
        '{"evidence": ',
    ]
    first, second, *bad = lines(
        batch("queries.jsonl", "\ufeff" + "\r\n".join(queries), "flu --json")
    )
    assert (first["id"], first["marginals"]["flu"]["yes"]) == (7, flu(dose="2.50", fever="True"))
    assert second["map"] == {"dose": "1"}
    assert [line["error"]["message"][:7] for line in bad] == [f"Line {n}:" for n in range(4, 9)]
    rows = table(run(f"{QUERY} flu --batch queries.jsonl"))
    assert [row["case"] for row in rows] == list("11234567")
    assert (rows[1]["state"], rows[4]["id"]) == ("no", "x\n=1\\ud800")


def test_each_damaged_json_line_gives_one_line(batch):
    rng = random.Random(0)
    clean = '{"targets": ["flu"], "evidence": {"dose": 1, "fever": [0.8, 2]}, "map": true, "id": 1}'
    cuts = [rng.randrange(len(clean)) for _ in range(500)]
    pieces = [*'{}[]",:-e9\\', "null", "1e999", ""]
    damaged = [clean[:at] + rng.choice(pieces) + clean[at + rng.randrange(4) :] for at in cuts]
    results = lines(batch("queries.jsonl", "\n".join([clean, *damaged]), "--json"))
    assert len(results) == 501
    assert {line["error"]["kind"] for line in results if "map" not in line} == {"invalid_query"}


def test_a_file_that_breaks_off_keeps_the_answers_before_it(folder):
    (folder / "cases.csv").write_bytes(b"id,fever\n" + (b"x" * 99 + b",True\n") * 200 + b"\xff")
    first, *_, last = lines(run(f"{QUERY} flu --batch cases.csv --json"))
    assert first["marginals"]["flu"]["yes"] == flu(fever="True")
    assert "cases.csv is not UTF-8" in last["error"]["message"]


def test_a_failure_to_connect_is_reported_for_each_query(batch, monkeypatch):
    def refuse(*_):
        raise Unavailable("the broker does not answer")

    monkeypatch.setattr("ccbnet.cli.query.source.AnswerSource.open", refuse)
    result = batch("cases.csv", "id,fever\na,True\nb,False\n", "flu --json")
    assert [(line["id"], line["error"]["kind"]) for line in lines(result)] == [
        ("a", "unavailable"),
        ("b", "unavailable"),
    ]
    assert result.exit_code == 1


@pytest.mark.parametrize("output", ["cases.csv", "link.csv", "clinic.bif"])
def test_results_never_overwrite_an_input(batch, folder, output):
    (folder / "link.csv").symlink_to("cases.csv")
    with pytest.raises(InvalidInput, match="overwrite"):
        batch("cases.csv", "fever\nTrue\n", f"flu --output {output}")
    assert batch("cases.csv", "fever\nTrue\n", "flu --output out.jsonl").exit_code == 0
    assert json.loads((folder / "out.jsonl").read_text())["marginals"]["flu"]["yes"] == flu(
        fever=True
    )


def test_memory_does_not_grow_with_the_batch(folder, monkeypatch):
    monkeypatch.setattr(LocalModel, "chunk_size", 128)

    def peak(rows):
        (folder / "cases.csv").write_text("id,fever\n" + ("x" * 2000 + ",True\n") * rows)
        tracemalloc.start()
        assert run(f"{QUERY} flu --batch cases.csv --output out.csv").exit_code == 0
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(600) * 1.3 > peak(2400)


def test_all_and_the_probability_of_the_evidence(batch):
    options = "--all --log-evidence"
    (line,) = lines(run(f"{QUERY} {options} --given fever=True --likelihood flu=3,3 --json"))
    assert list(line["marginals"]) == ["dose", "flu", "gene", "größe", "rash"]
    assert line["log_evidence"] == pytest.approx(math.log(0.26 * 3))
    assert run(f"{QUERY} --log-evidence --given fever=True").stdout.endswith(": -1.3471\n")
    cases = "id,fever,flu\na,True,\nb,,no\n"
    assert [
        "fever" in line["marginals"] for line in lines(batch("c.csv", cases, "--all --json"))
    ] == [False, True]
    first, second = table(batch("c.csv", cases, options))
    assert [float(row["P(fever=True)"]) for row in (first, second)] == [1, pytest.approx(0.1)]
    assert float(second["log_evidence"]) == pytest.approx(math.log(0.8))
    *_, last = table(batch("c.jsonl", '{"evidence": {"flu": "no"}}', options))
    assert (last["state"], float(last["probability"])) == (
        "log_evidence",
        pytest.approx(math.log(0.8)),
    )


def test_a_mark_for_missing_values_is_named_and_the_error_says_how(batch):
    cases = "fever,rash\nNA,None\nTrue, NA\n"
    failed, taken = lines(batch("cases.csv", cases, "flu --json"))
    assert "name it with --missing" in failed["error"]["message"]
    assert taken["marginals"]["flu"]["yes"] == flu(fever="True", rash="NA")
    found = lines(batch("cases.csv", cases, "flu --missing NA --json"))
    found += lines(batch("c.jsonl", '{"evidence": {"fever": "?"}}', "flu --missing ? --json"))
    found += lines(run(f"{QUERY} flu --given fever=? --missing ? --json"))
    expected = [flu(rash="None"), flu(fever="True"), flu(), flu()]
    assert [line["marginals"]["flu"]["yes"] for line in found] == expected


def test_other_columns_or_all_of_them_are_carried_through(batch):
    cases = "ward,fever,rsh\nA,TRUE,NA\n"
    result = batch("cases.csv", cases, "flu --carry others --most-likely")
    assert list(table(result)[0].values())[:3] == ["A", "NA", "yes"]
    assert "Did you mean 'rash'?" in result.stderr
    (row,) = table(batch("cases.csv", cases, "flu --carry all"))
    assert (row["fever"], float(row["P(flu=yes)"])) == ("TRUE", flu(fever="True"))
    (line,) = lines(batch("cases.csv", "ward,fevr\nA,True\n", "flu --carry others --json"))
    assert "Did you mean 'fever'? That leaves no evidence" in line["error"]["message"]
    (line,) = lines(batch("cases.csv", "fe_ver,dose\nTrue,1\n", "flu --carry all --json"))
    assert "If it is the variable 'fever'" in line["error"]["message"]


def test_results_as_a_workbook_keep_text_as_text(batch, monkeypatch):
    monkeypatch.setattr("ccbnet.inference.cases.results_workbook.MAX_ROWS", 4)
    ids = ["=1+1", "007", "12", "#N/A", "a\x01b"]
    cases = "id,fever\n" + "".join(f"{label},True\n" for label in ids) + "x,hot\n"
    assert batch("cases.csv", cases, "flu --output out.xlsx").exit_code == 1
    (header, *first), (again, *second) = map(list, openpyxl.load_workbook("out.xlsx"))
    rows = first + second
    assert [cell.value for cell in header] == [cell.value for cell in again]
    assert [cell.value for cell in header[:3]] == ["id", "most likely flu", "P(flu=yes)"]
    assert [row[0].value for row in rows] == ["=1+1", "007", 12, "#N/A", "a\\x01b", "x"]
    assert {row[0].data_type for row in rows} == {"s", "n"}
    assert [cell.value for cell in rows[0][1:3]] == ["yes", flu(fever="True")]
    assert rows[-1][-2].value == "invalid_query"


def test_error_bars_that_the_first_row_lacked_are_not_lost(batch, serve):
    class Mixed(LocalModel):
        def _run(self, queries):
            return [p._replace(noise=0.1 * n) for n, p in enumerate(super()._run(queries))]

    serve(Mixed(CLINIC))
    exact, noisy = table(batch("cases.csv", "fever\nTrue\nFalse\n", "flu"))
    assert (exact["message"], float(noisy["P(flu=yes)"])) == ("", flu(fever="False"))
    assert "P(flu=yes) low = 0.0" in noisy["message"]


def test_a_number_named_as_missing_is_a_gap_in_any_spelling(batch, folder):
    heat = node("heat", ["<38", ">=38"], ["flu"], [[0.2, 0.8], [0.9, 0.1]])
    write_bif(model_of(node("flu", ["yes", "no"], [], [[0.5, 0.5]]), heat), folder / "clinic.bif")
    options = "flu --missing 999 --json"
    found = lines(batch("c.csv", "id;heat\n1;999\n2;999.0\n3;999,00\n4;998\n", options))
    found += lines(batch("c.jsonl", '{"evidence": {"heat": 999.0}}', options))
    found += lines(run(f"{QUERY} --given heat=999.0 {options}"))
    expected = [0.5, 0.5, 0.5, 8 / 9, 0.5, 0.5]
    assert [line["marginals"]["flu"]["yes"] for line in found] == pytest.approx(expected)
