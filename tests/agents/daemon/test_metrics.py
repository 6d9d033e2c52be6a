"""Prometheus metrics, scraped from a sandbox on loopback."""

import math
import re
import socket
import subprocess
import sys
from http.client import HTTPConnection

import psutil
import pytest
from guides import CHIP_FACTORY, ROOT, eventually
from prometheus_client.parser import text_string_to_metric_families

import ccbnet
from ccbnet.agents.daemon.metrics import serving
from ccbnet.agents.home.folder import Home
from ccbnet.agents.home.membership import init_home
from ccbnet.inference.errors import InvalidInput
from ccbnet.inference.formats import read_model
from ccbnet.lab import sandbox


def scrape(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("GET", "/metrics")
    text = connection.getresponse().read().decode()
    connection.close()
    return text


def values(text):
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return {(sample.name, *sample.labels.values()): sample.value for sample in samples}


def listening(process):
    return {tuple(c.laddr) for c in process.net_connections() if c.status == psutil.CONN_LISTEN}


def test_agents_and_brokers_count_what_happened_and_name_no_variable(tmp_path):
    models = {"fab": read_model(CHIP_FACTORY[0])}
    sandbox.create(tmp_path, models, protocol="split", committee=["fab"])
    ports = {name: sandbox.free_port() for name in ("fab", "broker")}
    for name, port in ports.items():
        (tmp_path / name / "config.toml").write_text(f"metrics_port = {port}")
    with sandbox.running(tmp_path), ccbnet.connect(tmp_path / "analyst") as analyst:
        analyst.query_many({"targets": [name]} for name in ("Yield", "Focus", "Particles"))
        with ccbnet.connect(tmp_path / "guest") as guest:
            guest.query("Yield")
            spent = guest.budget()["fab"].epsilon
        # The broker samples its connections, and all of the above may fit between two samples.
        eventually(lambda: values(scrape(ports["broker"]))["ccbnet_connections", "agent"])
        texts = {name: scrape(port) for name, port in ports.items()}
        agent = psutil.Process(Home(tmp_path / "fab").process_id())
        assert listening(agent) == {("127.0.0.1", ports["fab"])}

    fab, broker = values(texts["fab"]), values(texts["broker"])
    assert fab["ccbnet_epoch",] == fab["ccbnet_broker_up", "broker"] == 1
    assert fab["ccbnet_events_total", "switched"] == 1
    assert fab["ccbnet_update_pending",] == fab["ccbnet_change_held_back",] == 0
    assert fab["ccbnet_queries_total", "ok"] == 4
    assert (fab["ccbnet_answers", "analyst"], fab["ccbnet_epsilon", "analyst"]) == (3, math.inf)
    assert (fab["ccbnet_answers", "guest"], fab["ccbnet_epsilon", "guest"]) == (1, spent)
    assert broker["ccbnet_connections", "agent"] == 1
    assert broker["ccbnet_relayed_bytes_total",] > fab["ccbnet_sent_bytes_total",] > 0
    text = "".join(texts.values())
    assert not any(name in text for name in models["fab"].nodes)
    guide = (ROOT / "docs" / "configuration.md").read_text()
    assert set(re.findall(r"ccbnet_\w+", text)) == set(re.findall(r"ccbnet_\w+", guide))


def test_by_default_nothing_listens_and_nothing_is_imported(tmp_path):
    home = init_home(tmp_path / "quiet", "helper")
    code = """if True:
        import sys
        from ccbnet.agents import home
        from ccbnet.agents.daemon import broker, metrics
        with metrics.serving(home.Home(sys.argv[1]), list):
            sys.exit("prometheus_client" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code, home.path]).returncode == 0


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        home = init_home(tmp_path / "late", "helper", settings=f"metrics_port = {port}")
        with pytest.raises(InvalidInput, match=f"port {port}.*metrics_port"), serving(home, list):
            pass
