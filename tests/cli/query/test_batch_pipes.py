"""A batch as a process, with pipes or a terminal."""

import csv
import json
import os
import pty
import subprocess

import pytest
from clinic_commands import PROCESS, flu

pytestmark = pytest.mark.usefixtures("folder")


def test_standard_input_and_a_closed_pipe(folder):
    (folder / "many").write_text('{"targets": ["flu"]}\n' * 5000)
    with (folder / "many").open() as queries:
        pipes = {"stdin": queries, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen([*PROCESS, "--batch", "-", "--json"], **pipes) as process:
            assert json.loads(process.stdout.readline())["marginals"]["flu"]["yes"] == flu()
            process.stdout.close()
            assert process.stderr.read() == b""


def test_a_terminal_gets_a_progress_bar_and_the_results_do_not():
    screen, terminal = pty.openpty()
    done = subprocess.run(
        [*PROCESS, "flu", "--batch", "-"],
        input=b"fever\nTrue\n",
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
        check=True,
    )
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:
        assert b"Answering cases" in shown.read(65536)
    assert done.stdout.startswith(b"case,P(flu=yes)")


def test_another_program_can_talk_to_a_batch():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*PROCESS, "flu", "--batch", "-", "--json"], **pipes) as process:
        for state, end in (("True", "\n"), ("False", "\r\n\n \n"), ("True", '\n{"evi')):
            process.stdin.write(json.dumps({"evidence": {"fever": state}}) + end)
            process.stdin.flush()
            answer = json.loads(process.stdout.readline())
            assert answer["marginals"]["flu"]["yes"] == flu(fever=state)
        assert json.loads(process.communicate('dence": {}}')[0])["marginals"]["flu"]["yes"] == flu()


def test_it_can_talk_in_csv_too():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*PROCESS, "flu", "--batch", "-"], **pipes) as process:
        answers = csv.DictReader(process.stdout)
        for header, state in (("Lot ID;fever\n", "True"), ("", "False")):
            print(f"{header}a;{state};", file=process.stdin, flush=True)
            assert float(next(answers)["P(flu=yes)"]) == flu(fever=state)
