"""Logits, loss and gradients against float64 numbers from the M3Dphormer authors' code."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests import small
from unimask.data.graph import Graph
from unimask.engine import bundles
from unimask.nn import Architecture
from unimask.tasks import Model


def their_names(model, score):
    """Our parameters, each with the names of theirs that are stacked into it."""
    tower = small.tower(model)
    modules, names = {"input": tower.input[0], "classifier": small.classifier(model, -1)}, {}
    for n, step in enumerate(tower.steps):
        modules[f"layer{n}.residual"] = step.post[0].residual
        names |= {step.pre[0].weight: [f"layer{n}.norm.weight"], step.pre[0].bias: [f"layer{n}.norm.offset"]}
        names[step.mix.gate.gate] = [f"layer{n}.gate1", f"layer{n}.gate2"]
        for name, expert in zip(["local", "cluster", "global"], step.mix.experts.values(), strict=True):
            prefix = f"layer{n}.{name}"
            modules[f"{prefix}.value"] = expert.value
            if name == "local" and score == "additive":
                modules[f"{prefix}.score"] = expert.score.key
                names[expert.score.a] = [f"{prefix}.a_query", f"{prefix}.a_key"]
            else:
                modules |= {f"{prefix}.query": expert.score.query, f"{prefix}.key": expert.score.key}
    return names | {p: [f"{name}.{part}"] for name, module in modules.items() for part, p in module.named_parameters()}


@pytest.mark.parametrize("score", ["additive", "dot"])
@pytest.mark.parametrize("mode", ["auto", "folded", "sparse", "dense", "paper"])
def test_matches_the_authors_numbers(score, mode, monkeypatch):
    if mode == "folded":  # on a graph this small, `auto` finds no fold worth making
        monkeypatch.setattr(bundles, "WORTH_A_FOLD", -(10**9))
    file = dict(np.load(Path(__file__).parents[1] / "fixtures" / f"m3dphormer_{score}.npz"))
    x, edges, y, train = (torch.tensor(file[key]) for key in ("x", "edge_index", "y", "train_mask"))
    graph = Graph("fixture", x.float(), edges.long(), y.long(), ("a", "b", "c"), columns={"part": file["cluster"]})
    experts = {"local": {"mask": "A", "score": score}, "cluster": "M_c4 | I(cluster)", "global": "M_g3"}
    architecture = Architecture(
        nodes={"cluster": {"by": "column", "name": "part"}},
        model={"width": 12, "heads": 2, "layers": 2, "dropout": 0, "experts": experts, "readout": "sum"},
        engine={"mode": "auto" if mode == "folded" else mode},
    )
    model = Model(small.binding(architecture, graph, train))
    structure = model.structure
    names = their_names(model, score)
    assert sum(map(len, names.values())) == sum(key.startswith("param/") for key in file)

    def theirs(kind, parameter):
        return torch.tensor(np.stack([file[f"{kind}/{name}"] for name in names[parameter]])).view_as(parameter)

    for parameter in model.parameters():
        parameter.data.copy_(theirs("param", parameter))
    logits = model.outputs(structure.wanted(sets=("cluster", "label"))).fused
    torch.testing.assert_close(logits.double(), torch.tensor(file["logits"]), atol=1e-5, rtol=1e-5)
    trained = model.outputs(structure.wanted(train, ("label",))).fused
    loss = (
        F.cross_entropy(trained, torch.cat([graph.y[train], model.binding.supernode_labels("label")]), reduction="sum")
        / train.sum()
    )
    assert loss.item() == pytest.approx(file["loss"], rel=1e-5)
    loss.backward()
    for parameter in model.parameters():
        torch.testing.assert_close(parameter.grad.double(), theirs("grad", parameter), atol=2e-6, rtol=1e-4)
