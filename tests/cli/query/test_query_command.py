"""`ccbnet query` for one query, and `ccbnet variables`."""

import subprocess

import pytest
from click.testing import CliRunner
from clinic import CLINIC, FLU_GIVEN_FEVER, NoisyModel, model_of, node
from clinic_commands import PROCESS, QUERY, lines, run

from ccbnet.cli.main import ccbnet
from ccbnet.inference.errors import InvalidInput
from ccbnet.inference.local import LocalModel

pytestmark = pytest.mark.usefixtures("folder")


def test_a_query_prints_bars_or_one_line_of_json():
    heading, yes, no = run(f"{QUERY} flu --given fever=true").stdout.splitlines()
    assert (heading, yes.split()[:2], no.split()[:2]) == (
        "flu",
        ["yes", "0.6923"],
        ["no", "0.3077"],
    )
    assert yes.count("█") > 2 * no.count("█") > 0
    (line,) = lines(run(f"{QUERY} flu --given fever=true --json --float32 --device cpu"))
    assert list(line) == ["marginals", "epoch", "stats"]
    assert list(line["stats"]) == ["parties", "values", "bytes"]
    assert line["marginals"]["flu"]["yes"] == pytest.approx(FLU_GIVEN_FEVER, abs=1e-4)


def test_joint_and_map_lines():
    (joint,) = lines(run(f"{QUERY} flu fever --joint --json"))
    assert joint["joint"][1] == {
        "states": {"flu": "yes", "fever": "False"},
        "p": pytest.approx(0.02),
    }
    (best,) = lines(run(f"{QUERY} flu fever --map --json"))
    assert best["map"] == {"flu": "no", "fever": "False"}
    assert "no, False  0.7200" in run(f"{QUERY} flu fever --map").stdout


@pytest.mark.parametrize("weights", ["0.8,0.2", "8, 2", "false:2,true:8"])
def test_likelihoods(weights):
    (line,) = lines(run(f"{QUERY} flu --likelihood 'fever={weights}' --json"))
    assert line["marginals"]["flu"]["yes"] == pytest.approx(0.148 / (0.148 + 0.208))


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        (f"{QUERY} fever --given flu=yes --given rash=01", "impossible_evidence"),
        (f"{QUERY} fever --given flu=yes --given flu=no", "invalid_query"),
        (f"{QUERY} fever --given flu", "invalid_query"),
        (f"{QUERY} fever --likelihood flu=yes:1,2", "invalid_query"),
        (f"{QUERY} fever --likelihood flu=a,b", "invalid_query"),
        (f"{QUERY} fever --joint --map", "invalid_query"),
        (f"{QUERY} fever --batch missing.csv", "invalid_input"),
        (f"{QUERY} fever --plot plot.doc", "invalid_input"),
        (QUERY, "invalid_query"),
        ("query --model missing.bif flu", "invalid_model"),
        ("variables --model missing.bif", "invalid_model"),
    ],
)
def test_with_json_a_failure_is_one_line_and_a_failing_status(command, kind):
    result = run(f"{command} --json")
    assert [line["error"]["kind"] for line in lines(result)] == [kind]
    assert result.exit_code == 1


@pytest.mark.parametrize(
    "command",
    ["query flu", f"{QUERY} --home h flu", "query --home h flu --float32", f"{QUERY} flu --id x"],
)
def test_options_that_do_not_go_together(command):
    assert run(command).exit_code == 2


def test_odd_names_stay_text_in_options_terminals_and_plots(serve, folder):
    odd = node("a=b", [">=7", "\x1b[31m$\\oops{$"], [], [[0.5, 0.5]])
    serve(LocalModel(model_of(odd)))
    shown = run(f"{QUERY} a=b --given a=b=>=7 --plot odd.svg").stdout
    assert "1.0000" in shown
    assert "\\x1b[31m" in shown
    assert "oops" in (folder / "odd.svg").read_text()


def test_a_noisy_answer_says_so_and_its_plot_costs_one_more_query(serve, folder):
    model = serve(NoisyModel(CLINIC))
    result = run(f"{QUERY} flu --given fever=true --plot flu.png")
    assert "95% error bars" in result.stdout
    assert "incomplete" in result.stdout
    assert model.asked == 2
    assert (folder / "flu.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InvalidInput):
        run(f"{QUERY} flu --plot nowhere/flu.png")
    assert model.asked == 2


def test_variables():
    assert "rash   None, NA, 01\n" in run("variables --model clinic.bif").stdout
    (line,) = lines(run("variables --model clinic.bif --json"))
    assert line["variables"] == {name: list(each.states) for name, each in CLINIC.nodes.items()}


def test_a_single_query_imports_nothing_heavy():
    command = [PROCESS[0], "-X", "importtime", *PROCESS[1:], "flu"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "numpy" in imported
    assert not imported & {"rich", "pandas", "matplotlib", "numba", "openpyxl", "pgmpy"}


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("f", ["flu", "fever"]),
        ("flu --given fever=t", ["fever=True"]),
        ("flu --given rash = N", ["None", "NA"]),
        ("flu --given fever =", ["True", "False"]),
    ],
)
def test_completion_offers_the_models_names(typed, offered):
    words = f"ccbnet {QUERY} {typed}"
    env = {
        "_CCBNET_COMPLETE": "bash_complete",
        "COMP_WORDS": words,
        "COMP_CWORD": str(len(words.split()) - 1),
    }
    assert CliRunner().invoke(ccbnet, env=env).stdout.split() == [f"plain,{o}" for o in offered]


@pytest.mark.parametrize(
    ("states", "weights"),
    [
        (["(0, 30]", "(30, 60]"], "(0, 30]:1,(30, 60]:3"),
        (["(0, 30]", "(30, 60]"], "(30,60]: 3, (0,30]:1"),
        (["9:00, early", "9:30, late"], "9:00, early:1,9:30, LATE:3e0"),
        (["a", "a:1"], "a:1,a:1:3"),
    ],
)
def test_a_likelihood_may_name_states_with_commas_and_colons(serve, states, weights):
    serve(LocalModel(model_of(node("Age", states, [], [[0.5, 0.5]]))))
    (line,) = lines(run(f"{QUERY} Age --likelihood 'Age={weights}' --json"))
    assert list(line["marginals"]["Age"].values()) == pytest.approx([0.25, 0.75])
