"""An analyst that has accepted a roster of four seats takes no answer from three."""

import pytest
from models import chain

from ccbnet import Unavailable
from ccbnet.lab.simulator.inprocess import InProcessFederation, helpers_for


def test_an_open_connection_waits_for_the_round_as_a_new_one_does():
    three = helpers_for("sealed", 3)
    with InProcessFederation(chain(), committee=three) as federation:
        client = federation.connect()
        before = client.query("c").marginals["c"]
        federation.stop("island")  # so that the round cannot end
        federation.amend(committee=(*three, "north"))
        client.analyst.roster = federation.roster
        with pytest.raises(Unavailable, match="another committee"):
            client.query("c", {"a": "yes"})
        federation.start("island")
        federation.accept("island")
        federation.settle()
        assert client.query("c").marginals["c"] == pytest.approx(before)
