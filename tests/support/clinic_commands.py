"""Running commands on the clinic's model, and reading what they print."""

import csv
import io
import json
import sys

import pytest
from click.testing import CliRunner
from clinic import CLINIC

from ccbnet.cli.main import ccbnet
from ccbnet.inference.local import LocalModel

QUERY = "query --model clinic.bif"
PROCESS = [sys.executable, "-m", "ccbnet.cli", *QUERY.split()]


def run(command):
    return CliRunner().invoke(ccbnet, command, catch_exceptions=False)


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def table(result):
    return list(csv.DictReader(io.StringIO(result.stdout)))


def flu(**evidence):
    return pytest.approx(LocalModel(CLINIC).query("flu", evidence).marginals["flu"]["yes"])
