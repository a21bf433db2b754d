"""Training and predicting on many graphs."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.nn import global_add_pool

import unimask
from tests import small
from unimask import InputError
from unimask.config.load import load_config
from unimask.data import load, split
from unimask.tasks import collection
from unimask.training import folder
from unimask.training.graph_batches import GraphBatches
from unimask.training.loop import Trainer
from unimask.training.ranks import Ranks
from unimask.training.runs import train

SHORT = small.SHAPE | {"model.layers": 2, "train": {"epochs": 3, "batch_graphs": 8, "warmup": 0, "baselines": False}}


def count_of_ones(x, edge_index):
    return (x == 1).sum().float() + 0.5


LABELS = {
    "number": lambda x, edges: count_of_ones(x, edges)[None],
    "class": lambda x, edges: (x[0] % 2).long(),
    "multilabel": lambda x, edges: torch.tensor([[x[0, 0] % 2, x[-1, 0] > 0, torch.nan if len(x) % 3 else len(x) % 2]]),
    "node": lambda x, edges: x[:, 0] % 2,
}


def graphs(label="number", count=60, seed=0):
    """Paths with chords and categories on nodes and edges. Some are one node, and so have no edge."""
    random = torch.Generator().manual_seed(seed)
    made = []
    for number in range(count):
        nodes = 1 + number % 11
        path = torch.stack([torch.arange(nodes - 1), torch.arange(1, nodes)])
        edges = torch.cat([path, torch.tensor([[0], [nodes - 1]])], 1) if nodes > 4 else path
        x = torch.randint(3, (nodes, 1), generator=random)
        kinds = torch.randint(2, (edges.shape[1],), generator=random)
        both_ways = torch.cat([edges, edges.flip(0)], 1)
        made.append(Data(x=x, edge_index=both_ways, edge_attr=kinds.repeat(2), y=LABELS[label](x, edges)))
    return made


def parts(label="number"):
    every = graphs(label)
    return {"train": every[:36], "val": every[36:48], "test": every[48:]}


def weights(result):
    return result.trained.tensors["weights"]


@pytest.mark.parametrize("name", small.MODELS)
def test_every_model_trains_and_predicts_a_graph_the_same_alone_and_among_others(name):
    settings = small.SHAPE | {"train": {"epochs": 1, "batch_graphs": 18, "baselines": False}}
    result = unimask.run(name, parts(), overrides=settings)
    new = graphs(count=11, seed=1)
    together = result.predict(new)["prediction"].to_numpy()
    alone = [result.predict([new[number]])["prediction"].item() for number in (0, 10)]
    assert (result.task, result.graphs) == ("graph", 60)
    assert together.std() > 0
    np.testing.assert_allclose(alone, together[[0, 10]], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["gatedgcn_plus", "exphormer", "graph_vit", "grit"])
def test_a_batch_may_be_one_node(name):
    settings = small.SHAPE | {"train": {"epochs": 1, "batch_graphs": 1, "baselines": False}}
    every = graphs(count=16)
    result = unimask.run(name, {"train": every[:12], "val": every[12:14], "test": every[14:]}, overrides=settings)
    assert all(weight.isfinite().all() for weight in weights(result).values())


def test_accuracy_on_a_rare_class_gets_a_warning(caplog):
    data = parts("class")
    for number, graph in enumerate(data["train"]):
        graph.y = torch.tensor([int(number < 2)])
    unimask.run("gcn", data, overrides=SHORT | {"data.metric": "accuracy"})
    assert "training labels are" not in caplog.text
    unimask.run("gcn", data, overrides=SHORT)
    assert "94% of the training labels are '0'" in caplog.text


def test_learns_a_count_far_better_than_the_mean():
    settings = SHORT | {"train": {"epochs": 30, "lr": 0.01, "batch_graphs": 12, "warmup": 0}}
    result = unimask.run("gin_plus", parts(), overrides=settings)
    assert set(result.baselines) == {"mean", "features_only"}
    assert max(result.test.mean, result.baselines["features_only"].mean) < result.baselines["mean"].mean / 2


@pytest.mark.parametrize(
    ("label", "task", "rows"), [("class", "graph", 60), ("multilabel", "graph", 60), ("node", "node", 345)]
)
def test_each_kind_of_label_is_predicted_from_a_run_folder(label, task, rows, tmp_path):
    result = unimask.run("m3dphormer", parts(label), overrides=SHORT, out=tmp_path)
    table = unimask.predict(tmp_path, parts(label), splits=True)
    assert (result.task, len(table)) == (task, rows)
    pd.testing.assert_frame_equal(table, result.predict(splits=True))
    assert table["split"].drop_duplicates().tolist() == ["train", "val", "test"]


@pytest.mark.parametrize("label", ["number", "node"])
@pytest.mark.parametrize("name", ["m3dphormer", "m3d_plus"])
def test_held_out_labels_change_no_weight(name, label):
    settings = small.SHAPE | {"model.label_input": 0.5, "train": {"epochs": 1, "baselines": False}}
    changed = parts(label)
    for graph in (*changed["val"], *changed["test"]):
        graph.y = 1 - graph.y
    first, second = (weights(unimask.run(name, data, overrides=settings)) for data in (parts(label), changed))
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_resume_ends_as_an_unbroken_run(tmp_path, monkeypatch):
    def interrupt(trainer):
        if len(trainer.curves) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(folder, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(folder, "CHECKPOINT_SHARE", float("inf"))
    run = partial(unimask.run, "graphgps", parts(), overrides=SHORT)
    with pytest.raises(KeyboardInterrupt):
        run(out=tmp_path, on_epoch=interrupt)
    epochs = []
    resumed = run(out=tmp_path, resume=True, on_epoch=lambda trainer: epochs.append(len(trainer.curves)))
    assert epochs == [3]
    assert resumed.curves["loss"].tolist() == run().curves["loss"].tolist()


def trainer_of(name, data, **settings):
    loaded, graph = load_config(name, data, SHORT | settings).with_graph()
    return Trainer(loaded.config, graph, split(graph, loaded.config.data, 0), 0, torch.device("cpu"))


@pytest.mark.parametrize(("size", "ranks"), [(8, 1), (35, 1), (100, 1), (5, 3)])
def test_an_epoch_has_each_training_graph_once_in_even_batches(size, ranks):
    trainer = trainer_of("gcn", parts())
    of_ranks = [
        list(GraphBatches(trainer.binding, trainer.split.train, size, 0, Ranks(rank, ranks)).of_epoch(1))
        for rank in range(ranks)
    ]
    batches = [batch.items for of_rank in of_ranks for batch in of_rank]
    sizes = [len(items) for items in batches]
    assert len({len(of_rank) for of_rank in of_ranks}) == 1
    assert sorted(np.concatenate(batches)) == list(range(36))
    assert max(sizes) <= min(size, min(sizes) + 1)


@pytest.mark.parametrize("name", ["graph_vit", "graphgps", "san", "cobformer"])
def test_a_batch_joined_from_what_is_prepared_equals_one_built_afresh(name, monkeypatch):
    monkeypatch.setattr(collection, "PREPARED_NODES", 50)
    monkeypatch.setattr(collection, "EVALUATED_NODES", 40)
    trainer = trainer_of(name, parts(), **{"nodes.cluster": {"by": "metis", "count": 3}})
    model = small.randomised(trainer.model).eval()
    whole = model.plain_outputs(structure=model.binding.structure).fused
    torch.testing.assert_close(model.outputs_of(model.binding.parts()).fused, whole, atol=1e-4, rtol=1e-4)


def test_encodings_are_read_from_disk_the_second_time_unless_an_edge_differs(monkeypatch, tmp_path):
    monkeypatch.setenv("UNIMASK_CACHE", str(tmp_path))
    first = unimask.run("gin_plus", parts(), overrides=SHORT)
    (file,) = (tmp_path / "collections").iterdir()
    written = file.stat().st_mtime_ns
    torch.testing.assert_close(weights(unimask.run("gin_plus", parts(), overrides=SHORT)), weights(first))
    assert file.stat().st_mtime_ns == written

    rewired = parts()
    rewired["train"][9].edge_index[1, 0] = 3
    unimask.run("gin_plus", rewired, overrides=SHORT)
    assert len(list(file.parent.iterdir())) == 2


def test_the_data_picks_the_section_of_tasks_and_a_wrong_level_is_refused():
    config = {"extends": "gcn", "tasks": {"graph": {"model": {"layers": 1, "experts": {"far": "A^2"}}}}}
    settings = {"train": {"epochs": 1, "baselines": False}, "model.width": 16}
    assert unimask.run(config, parts(), overrides=settings).trained.config.model.layers == 1
    assert "far" not in unimask.run(config, parts("node"), overrides=settings).trained.config.model.experts
    only_for_graphs = settings | {"model.experts.far": None}
    assert "far" not in unimask.run(config, parts(), overrides=only_for_graphs).trained.config.model.experts
    with pytest.raises(InputError, match="far"):
        unimask.run(config, parts("node"), overrides=only_for_graphs)
    with pytest.raises(InputError, match=r"data\.task: is graph, but demo has a label for each node"):
        unimask.run(config, "demo", overrides={"data.task": "graph"})


def test_batches_of_nodes_and_too_little_memory_name_the_key_for_graphs(monkeypatch):
    with pytest.raises(InputError, match=r"Use train\.batch_graphs"):
        unimask.run("gcn", parts(), overrides={"train.batch_nodes": 10})
    monkeypatch.setattr("unimask.training.memory.free", lambda *_: 1e7)
    with pytest.raises(InputError, match=r"train\.batch_graphs: in batches of 8 graphs"):
        unimask.run("gcn", parts(), overrides=SHORT)


def test_a_module_of_ones_own_gets_batches_with_integer_categories_and_no_labels():
    class Counter(nn.Module):
        def __init__(self, in_features, out_features):
            super().__init__()
            self.kinds = nn.Embedding(3, out_features)
            self.bias = nn.Parameter(torch.zeros(1))

        def forward(self, data):
            assert data.y.isnan().all()
            return global_add_pool(self.kinds(data.x[:, 0]), data.batch) + self.bias

    config = load_config("gcn", None, {"train": {"epochs": 40, "lr": 0.1, "batch_graphs": 12}}).config
    result = train(config, load(parts()), range(1), torch.device("cpu"), module=Counter)
    assert result.test.mean < result.baselines["mean"].mean / 2


def test_a_molecule_that_cannot_be_read_keeps_its_row_and_its_table_is_never_overwritten(tmp_path):
    pytest.importorskip("rdkit")
    rings = ["C1CC1", "C1CCC1", "C1CCCC1", "c1ccccc1", "C1CCCCC1", "c1ccncc1", "C1CCOC1", "C1CNC1", "C1CO1", "C1CN1"]
    smiles = ["C" * chain + ring for ring in rings for chain in range(3)]
    pd.DataFrame({"smiles": smiles, "y": [len(text) / 7 for text in smiles]}).to_csv(tmp_path / "m.csv", index=False)
    (tmp_path / "new.csv").write_text("smiles\nCCO\n=C(\n[Na+].[Cl-]\nC\n")
    unimask.run("gin_plus", tmp_path / "m.csv", overrides=SHORT, out=tmp_path / "run")
    unimask.predict(tmp_path / "run", tmp_path / "new.csv", out=tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    assert table["prediction"].isna().tolist() == [False, True, False, False]
    assert table["reason"].notna().tolist() == [False, True, False, False]
    assert not any(str(cell).startswith("=") for cell in table.to_numpy().ravel())
    for name in "m.csv", "new.csv":
        with pytest.raises(InputError, match="would be lost"):
            unimask.predict(tmp_path / "run", tmp_path / "new.csv", out=tmp_path / name)
