import numpy as np
import pytest

from unimask.data import DataOptions, load, split
from unimask.data.sorting import in_id_order
from unimask.errors import InputError

RANDOM = np.random.default_rng(1)
ROWS = 200
CODES = RANDOM.integers(3, size=ROWS)
LABELS = np.array(["red", "green", "blue"])[CODES]
NOISE = RANDOM.normal(size=ROWS).round(3)
PRICES = RANDOM.lognormal(size=ROWS).round(4)
PARTS = np.array(["train", "train", "train", "val", "test"] * (ROWS // 5))


def changed(cells, count=1):
    """These cells, with the first few replaced by the next that differs."""
    cells = np.array(cells)
    for row in range(count):
        cells[row] = next(cell for cell in cells[row:] if cell != cells[row])
    return cells


def features(graph):
    return [code.name for code in graph.encoder.columns]


COPIES = {
    "text": changed(LABELS),
    "code": changed(CODES * 7),
    "one_hot": changed((CODES == 1).astype(int)),
    "finer": [f"k{code}{row % 4}" for row, code in enumerate(CODES)],
    "partial": np.where(np.arange(ROWS) % 3, CODES.astype(str), ""),
    "jittered": (CODES + NOISE / 1000).round(6),
    "left_on": [f"2024-01-{row % 28 + 1:02}" if code == 0 else "" for row, code in enumerate(CODES)],
    "refund": np.where(CODES == 0, PRICES, 0),
}


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_of_the_classes_is_left_out(tables, caplog, name):
    nodes = {"size": NOISE, name: COPIES[name], "label": LABELS, "part": PARTS}
    graph = tables(nodes)
    assert features(graph) == list(graph.columns) == ["size"]
    assert f"training labels: {name}. List a column in data.keep" in caplog.text
    assert features(tables(nodes, keep=name)) == ["size", name]


@pytest.mark.parametrize(
    "copy", [PRICES * 100, changed(5 - PRICES), np.log(PRICES), [f"${price}" for price in PRICES.round(2)]]
)
def test_a_rescaled_target_is_left_out(tables, copy):
    graph = tables({"size": NOISE, "other": copy, "a": NOISE[::-1], "b": PRICES}, label=["a", "b"])
    assert features(graph) == ["size"]


def test_a_copy_of_any_of_several_labels_is_left_out(tables):
    large = NOISE[::-1] > 0
    sets = [label + ";large" * is_large for label, is_large in zip(LABELS, large.tolist(), strict=True)]
    assert features(tables({"size": NOISE, "flag": changed(large), "tags": sets, "label": sets})) == ["size"]


@pytest.mark.parametrize(
    ("column", "label"),
    [(changed(CODES, 7), LABELS), (CODES * 9 + NOISE, LABELS), (PRICES * np.exp(NOISE / 10), PRICES)],
    ids=["category", "number", "target"],
)
def test_a_strong_predictor_is_kept_and_pointed_out(tables, column, label):
    nodes = {"size": NOISE[::-1], "hint": column, "label": label, "part": PARTS}
    graph = tables(nodes)
    assert features(graph) == ["size", "hint"] and any("'hint' alone gives" in note for note in graph.notes)
    assert features(tables(nodes, ignore="hint")) == ["size"]


def test_chance_and_rare_values_are_no_leak(tables):
    random = np.random.default_rng(2)
    words = {f"w{column}": (random.random(ROWS) < 0.02).astype(int) for column in range(60)}
    amounts = np.where(np.arange(ROWS) < 30, PRICES, 0)
    graph = tables(words | {"amount": amounts, "label": np.arange(ROWS) < 6})
    assert graph.x.shape[1] == 61


@pytest.mark.parametrize("seed", [0, 3])
@pytest.mark.parametrize("form", [None, {"folds": 4}])
def test_held_out_labels_change_no_feature(tables, seed, form):
    ids = {"id": np.random.default_rng(0).permutation(ROWS)}
    in_order = in_id_order(tables(ids | {"label": LABELS}))
    train = in_order.in_given_order(split(in_order, DataOptions(split=form), seed).train).numpy()
    nodes = ids | {"copy": CODES, "only_held_out": np.where(train, CODES[::-1], CODES), "size": NOISE}
    graph = tables(nodes | {"label": LABELS}, seeds=[seed], split=form)
    other = tables(nodes | {"label": np.where(train, LABELS, LABELS[::-1])}, seeds=[seed], split=form)
    assert features(graph) == ["only_held_out", "size"]
    assert graph.encoder == other.encoder and graph.x.equal(other.x)


def test_runs_that_disagree_on_a_column_are_refused(tables, tmp_path):
    train = split(tables({"label": LABELS}), DataOptions(), 0).train.numpy()
    assert features(tables({"hint": np.where(train, CODES, CODES[::-1]), "label": LABELS})) == []
    assert features(load(tmp_path, seeds=[1])) == ["hint"]
    with pytest.raises(InputError, match=r"column 'hint'.*data\.ignore.*data\.keep"):
        load(tmp_path, seeds=[0, 1])


def test_a_name_alone_drops_no_column(tables):
    honest = {"is_valid": NOISE > 0, "rank": NOISE.argsort() + 1, "seniority": PRICES.argsort(), "split": PRICES}
    assert features(tables(honest | {"test": NOISE, "label": LABELS})) == [*honest, "test"]
    masks = {"is_train": PARTS == "train", "is_valid": PARTS == "val", "test_mask": PARTS == "test"}
    assert features(tables(masks | {"size": NOISE, "label": LABELS})) == ["size"]


def test_a_group_column_splits_but_is_no_feature(tables):
    nodes = {"size": NOISE, "patient": CODES * 10 + np.arange(ROWS) % 10, "label": LABELS}
    graph = tables(nodes, split={"group": "Patient"})
    assert features(graph) == ["size"] and "patient" in graph.columns
    assert features(tables(nodes, split={"group": "patient"}, features=["patient"])) == ["patient"]


def test_dates_split_in_their_own_order(tables):
    days = ["30/01/2023", "02/03/2024", "15/12/2023", "", "01/04/2022"]
    options = {"split": {"by": "day", "train": 0.5, "val": 0.25}}
    chosen = split(tables({"day": days, "label": list("ababa")}, **options), DataOptions(**options), 0)
    assert [mask.nonzero().ravel().tolist() for mask in chosen[:3]] == [[0, 4], [2], [1]]
