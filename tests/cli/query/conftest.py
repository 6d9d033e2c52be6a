"""A working folder with the clinic's model in it."""

import pytest
from clinic import CLINIC
from clinic_commands import QUERY, run

from ccbnet.inference.formats import write_bif


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_bif(CLINIC, tmp_path / "clinic.bif")
    return tmp_path


@pytest.fixture
def serve(monkeypatch):
    def serve(querier):
        monkeypatch.setattr("ccbnet.cli.query.source.AnswerSource.open", lambda *_: querier)
        return querier

    return serve


@pytest.fixture
def batch(folder):
    def batch(name, text, options=""):
        (folder / name).write_text(text, encoding="utf-8")
        return run(f"{QUERY} --batch {name} {options}")

    return batch
