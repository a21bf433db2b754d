import gzip
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.utils import from_smiles

from unimask.data import DataOptions, load, split, to_pyg
from unimask.data.collections import chemistry
from unimask.data.collections.categories import decoded
from unimask.errors import InputError

pytest.importorskip("rdkit")

RINGS = ["c1ccccc1", "C1CCCCC1", "c1ccncc1", "C1CCNCC1", "c1ccsc1", "C1CC1", "C1CCC1", "c1ccoc1", "C1CCOC1", "C1COCCN1"]
SMILES = [f"{'C' * length}{ring}" for turn, ring in enumerate(RINGS) for length in range(1, 23 - 2 * turn)]
AWKWARD = ["C", "[Na+].[Cl-]", "CC(=O)[O-].[K+]", "C/C=C/C", "N[C@@H](C)C(=O)O", "[CH3]", "C#N", "FS(F)(F)(F)(F)F"]


@pytest.fixture
def frame():
    return pd.DataFrame({"SMILES": SMILES, "logS": np.random.default_rng(0).normal(size=len(SMILES)).round(3)})


def parts_by_id(graph, options=None, seed=0):
    parts = torch.stack(split(graph, options or DataOptions(), seed)[:3]).int().argmax(0)
    return dict(zip(graph.ids, parts.tolist(), strict=True))


def test_features_equal_those_of_pyg():
    smiles = AWKWARD + RINGS
    graph = load(pd.DataFrame({"smiles": smiles, "y": np.arange(len(smiles)) / 3}), DataOptions(node_order="rows"))
    for position, text in enumerate(smiles):
        ours = graph.take_graphs([position])
        theirs = from_smiles(text)
        order = (ours.edge_index[0] * ours.nodes + ours.edge_index[1]).argsort()
        assert decoded(ours.x.numpy(), graph.encoder.node_values).categories.tolist() == theirs.x.tolist()
        assert ours.edge_index[:, order].tolist() == theirs.edge_index.tolist()
        bonds = decoded(ours.edge_attr[order].numpy(), graph.encoder.edge_values).categories
        assert bonds.tolist() == theirs.edge_attr.tolist()
    assert torch.equal(load([from_smiles(text) for text in smiles], encoder=graph.encoder).x, graph.x)


@pytest.mark.parametrize("name", ["set.csv", "set.tsv", "set.csv.gz", "set.xlsx", "set.parquet"])
def test_every_format_gives_the_same(frame, tmp_path, name):
    path = tmp_path / name
    if name.endswith(".xlsx"):
        frame.to_excel(path, index=False)
    elif name.endswith(".parquet"):
        import duckdb

        duckdb.from_df(frame).write_parquet(str(path))
    else:
        text = frame.to_csv(index=False, sep="\t" if "tsv" in name else ",").encode()
        path.write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    graph = load(path)
    assert (graph.name, graph.targets, graph.fingerprint) == ("set", ("logS",), load(frame).fingerprint)
    assert load(to_pyg(graph)).encoder == graph.encoder


def test_unreadable_rows_are_named_and_keep_their_place(tmp_path):
    rows = ["CCO,0.5", "C1CC,0.6", "", ",0.7", "C(C)(C)(C)(C)C,0.8", "C C,0.9", "CCN,1.5", "CC,2.5", "C,3.5"]
    (tmp_path / "set.csv").write_text("\n".join(["smiles,y", *rows]))
    graph = load(tmp_path / "set.csv")
    assert (graph.ids, graph.rows.tolist()) == (["C", "CC", "CCN", "CCO"], [7, 6, 5, 0])
    assert graph.y.ravel().tolist() == [3.5, 2.5, 1.5, 0.5]
    assert [(row, name) for row, name, _ in graph.unread] == [(1, "C1CC"), (2, ""), (3, "C(C)(C)(C)(C)C"), (4, "C C")]
    notes = "\n".join(graph.notes)
    for expected in "4 of 8 rows", "line 3: 'C1CC'", "line 5: '': the SMILES is empty", "line 6: .*valence":
        assert pd.Series(notes).str.contains(expected).all()
    assert load(tmp_path / "set.csv", encoder=graph.encoder).unread == graph.unread


def test_a_column_that_is_mostly_no_smiles_is_refused():
    with pytest.raises(InputError, match="'aspirin' cannot be read"):
        load(pd.DataFrame({"smiles": ["CC", "aspirin", "caffeine"], "y": [0.1, 0.2, 0.3]}))


def test_the_scaffold_split_keeps_ring_systems_apart_in_any_order(frame):
    parts = parts_by_id(load(frame))
    assert all(len({parts[text] for text in SMILES if text.endswith(ring)}) == 1 for ring in RINGS)
    assert np.bincount(list(parts.values())).tolist() == [22 + 20 + 18 + 16 + 14 + 12, 10 + 4, 8 + 6]
    other = frame.sample(frac=1, random_state=0).assign(logS=np.arange(len(frame)) / 7)
    assert parts_by_id(load(other, DataOptions(node_order="rows")), seed=3) == parts
    folds = parts_by_id(load(frame), DataOptions(split={"folds": 3, "group": "scaffold"}))
    assert all(len({folds[text] for text in SMILES if text.endswith(ring)}) == 1 for ring in RINGS)


def test_too_few_scaffolds_ask_for_another_split():
    graph = load(pd.DataFrame({"smiles": ["C" * n for n in range(1, 20)], "y": np.arange(19) / 3}))
    with pytest.raises(InputError, match=r"1 different scaffolds.*random"):
        split(graph, DataOptions(), 0)


def test_a_split_column_wins_unless_scaffolds_are_asked_for(frame):
    given = frame.assign(split=np.resize(["train", "valid", "test"], len(frame)))
    assert list(map(parts_by_id(load(given)).get, SMILES[:4])) == [0, 1, 2, 0]
    options = DataOptions(split="scaffold")
    assert parts_by_id(load(given, options), options) == parts_by_id(load(frame))


def test_a_column_to_split_by_survives_a_trip_through_pyg(frame):
    options = DataOptions(split={"group": "batch"})
    graph = load(frame.assign(batch=np.arange(len(frame)) % 10), options)
    assert graph.targets == ("logS",)
    assert parts_by_id(load(to_pyg(graph), options), options) == parts_by_id(graph, options)


def test_shuffled_rows_give_the_same_collection_even_with_repeats(frame):
    twice = pd.concat([frame, frame.assign(logS=frame.logS + 1)])
    assert load(twice.sample(frac=1, random_state=1)).fingerprint == load(twice).fingerprint


def test_ids_and_other_columns_are_no_labels_and_no_features(frame):
    names = [f"m{row}" for row in range(len(frame))]
    frame = frame.assign(Remarks=np.resize(["checked", "repeat"], len(frame)), unit="mol/l")
    graph = load(frame.assign(mol_id=names, trade_name=[f"brand {row}x" for row in range(len(frame))]))
    assert (graph.ids, graph.targets, graph.x.shape[1]) == (names, ("logS",), 9)


def test_several_possible_labels_are_asked_about(frame):
    flags = np.resize([0, 1, np.nan, 1, 0], len(frame))
    wide = frame[["SMILES"]].assign(a=flags, b=flags[::-1])
    with pytest.raises(InputError, match="2 columns could be the label: a, b"):
        load(wide)
    assert load(wide, DataOptions(label="b")).classes == ("0", "1")
    for label in "all", ["a", "b"]:
        graph = load(wide, DataOptions(label=label))
        assert (graph.label_type, graph.classes, int(graph.y.isnan().sum())) == ("multilabel", ("a", "b"), 52)


def test_new_molecules_need_only_their_smiles(frame, tmp_path):
    encoder = load(frame).encoder
    (tmp_path / "new.csv").write_text("smiles\nC\n[U]\n")
    for source in tmp_path / "new.csv", ["C", "[U]"]:
        graph = load(source, encoder=encoder)
        assert (graph.sizes.tolist(), graph.edge_attr.shape, graph.y.shape) == ([1, 1], (0, 3), (2, 1))
        assert graph.x[1, 0] == encoder.node_categories[0] - 1


def test_the_second_load_computes_nothing(frame, monkeypatch):
    first = load(frame)
    parts = parts_by_id(first)
    monkeypatch.setattr(chemistry, "_parse", None)
    again = load(frame)
    assert (again.fingerprint, parts_by_id(again)) == (first.fingerprint, parts)


def test_without_rdkit_the_extra_is_named(frame, monkeypatch):
    monkeypatch.setitem(sys.modules, "rdkit.Chem", None)
    with pytest.raises(InputError, match=r"unimask\[molecules\]"):
        load(frame)
