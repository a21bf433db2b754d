import logging
import shlex
from dataclasses import replace

import pytest

import unimask
from tests import small

QUICK = ["model.width=16", "model.heads=2", "train={epochs: 1, baselines: false}", "engine.backend=torch"]


@pytest.mark.parametrize("name", ["m3dphormer", "gcn", "gprgnn", "exphormer", "gin_plus", "transformer"])
def test_what_is_said_of_edge_columns_is_true_and_its_advice_can_be_pasted(name, caplog):
    def said(*settings):
        graph = small.graph(edge_features=2)
        graphs = graph, replace(graph, edge_attr=-graph.edge_attr)
        first, second = (unimask.run(name, one, overrides=[*QUICK, *settings]).curves["loss"][0] for one in graphs)
        *_, line = (message for message in caplog.messages if message.startswith("edge columns"))
        assert line.startswith("edge columns NOT used" if first == second else "edge columns used: edge_attr")
        return line

    caplog.set_level(logging.INFO, "unimask")
    line = said()
    if "--set" in line:
        assert "NOT" not in said(*shlex.split(line.partition("--set")[2]))
    else:
        assert "NOT" not in line or "no expert on the edges" in line
