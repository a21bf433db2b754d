import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from unimask.config.load import load_config
from unimask.data import DataOptions, check_trainable, split
from unimask.data.arrays import from_arrays
from unimask.errors import InputError

CLASSES = np.repeat([0, 1, 2, -1], [120, 60, 20, 10])
NUMBERS = np.where(CLASSES >= 0, np.arange(210) / 7, np.nan)
SETS = np.where(CLASSES[:, None] >= 0, np.arange(210)[:, None] % [2, 3] == 0, np.nan)
COLUMNS = {"year": 2000.0 + np.arange(210) % 10, "patient": np.array([f"p{n % 30}" for n in range(210)], object)}
FORMS = [
    {"train": 0.5},
    {"stratify": True},
    {"per_class": 5, "val": 30, "test": 40},
    {"by": "year"},
    {"group": "patient"},
    {"folds": 5},
    {"folds": 2, "stratify": True},
    {"folds": 4, "group": "patient"},
]


def graph_of(y=CLASSES, **columns):
    return from_arrays("toy", np.ones((len(y), 1)), np.zeros((2, 0), int), np.array(y), columns=columns or COLUMNS)


def draw(graph, seed=0, **form):
    return split(graph, DataOptions(split=form), seed)


def counts(graph, chosen):
    return [graph.y[mask].bincount(minlength=3).tolist() for mask in chosen[:3]]


def parts(chosen):
    return [mask.nonzero()[:, 0].tolist() for mask in chosen[:3]]


@pytest.mark.parametrize("form", FORMS, ids=str)
@pytest.mark.parametrize("y", [CLASSES, NUMBERS, SETS], ids=["class", "number", "multilabel"])
def test_each_form_shares_out_labelled_nodes_or_refuses(form, y):
    graph = graph_of(y)
    if ("per_class" in form and y is not CLASSES) or ("stratify" in form and y is SETS):
        with pytest.raises(InputError, match=r"data\.split\.(per_class|stratify): needs one class"):
            draw(graph, **form)
        return
    chosen = draw(graph, 3, **form)
    check_trainable(graph, chosen)
    uses = torch.stack(chosen[:3]).sum(0)
    assert (uses <= graph.labelled).all()
    assert uses.sum() == (85 if "per_class" in form else 200)
    assert parts(draw(graph, 3, **form)) == parts(chosen)
    assert (parts(draw(graph, 4, **form)) == parts(chosen)) == ("by" in form)


@pytest.mark.parametrize("form", FORMS, ids=str)
def test_each_form_is_read_back_as_it_was_saved(form):
    options = DataOptions(split=form)
    assert DataOptions(**options.model_dump(mode="json")) == options
    assert hash(options.split) == hash(DataOptions(split=form).split)


def test_a_random_split_is_numpys_permutation_of_the_labelled_nodes():
    order = np.random.default_rng(7).permutation(200)
    assert parts(draw(graph_of(), 7)) == [sorted(rows) for rows in np.split(order, [120, 160])]


def test_stratified():
    graph = graph_of()
    assert counts(graph, draw(graph, stratify=True)) == [[72, 36, 12], [24, 12, 4], [24, 12, 4]]
    assert parts(draw(graph, stratify=False)) == parts(draw(graph))
    assert draw(graph_of([0] * 99 + [1]), train=0.1, stratify=True).train[99]
    tenths = draw(graph_of(NUMBERS), stratify=True).test[:200].view(10, 20)
    assert tenths.sum(1).tolist() == [4] * 10


def test_per_class():
    graph = graph_of()
    chosen = draw(graph, per_class=5, val=30, test=None)
    assert (counts(graph, chosen)[0], chosen.name) == ([5, 5, 5], "5 per class, 30 val, 155 test")
    # 10 of the 170 other nodes are of the rare class.
    rare = [counts(graph, draw(graph, seed, per_class=10, val=34, test=1))[1][2] for seed in range(100)]
    assert np.mean(rare) == pytest.approx(2, abs=0.4)


@settings(max_examples=40, deadline=None)
@given(st.lists(st.integers(0, 6), max_size=40), st.sampled_from([0.05, 0.5, 0.85]))
def test_time_rises_from_part_to_part_and_groups_stay_whole(values, share):
    values = np.array([*values, 0, 3, 6])
    graph = graph_of(np.arange(len(values)) % 2, value=values)
    train, val, test = (values[rows] for rows in parts(draw(graph, by="value", train=share, val=0.1)))
    assert train.max() < val.min() <= val.max() < test.min()
    assert len(train) + len(val) + len(test) == len(values)
    groups = [set(values[rows]) for rows in parts(draw(graph, group="value", train=share, val=0.1))]
    assert all(groups)
    assert sum(map(len, groups)) == len(set(values))


@pytest.mark.parametrize(
    "times",
    [
        np.array([10, np.nan, 9, 100]),
        np.array(["10", "NA", "9", "100"], object),
        np.array(["2024-02-01", "", "2024-02-01 01:00+02:00", "2024-02-01T08:30"], object),
        np.array(["2024-02", "NaT", "2023-12", "2025-01"], "datetime64[D]"),
    ],
)
def test_times_are_numbers_or_dates_and_may_be_missing(times):
    chosen = draw(graph_of([0, 1, 0, 1], when=times), by="when")
    assert parts(chosen) == [[2], [0], [3]]
    assert chosen.name.endswith("1 labelled nodes have no value and are left out")


def test_a_split_by_time_says_where_it_cut():
    assert draw(graph_of(), by="year").name == "by 'year': train to 2005, val to 2007, test to 2009"


@pytest.mark.parametrize("options", [{}, {"stratify": True}, {"group": "patient"}], ids=str)
@pytest.mark.parametrize("folds", [2, 10])
def test_folds_test_every_node_once(folds, options):
    graph = graph_of()
    splits = [draw(graph, seed, folds=folds, **options) for seed in range(7, 7 + folds)]
    assert torch.equal(sum(chosen.test for chosen in splits), graph.labelled.long())
    for chosen in splits:
        assert chosen.train.sum() > 2 * chosen.val.sum() > 0
        if "stratify" in options:
            assert counts(graph, chosen)[2] == [120 // folds, 60 // folds, 20 // folds]
        if "group" in options:
            assert sum(len(set(COLUMNS["patient"][rows])) for rows in parts(chosen)) == 30


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"per_class": 21}, "per_class: the class '2' has only 20 nodes"),
        ({"per_class": 5}, "185 labelled nodes are left .* val: 500 and test: 1000"),
        ({"by": "yaer"}, "data.split.by: toy has no column 'yaer'. Did you mean 'year'"),
        ({"by": "patient"}, "node 0 has 'p0' in 'patient', which is not a time"),
        ({"group": "half"}, "data.split.group: the labelled nodes have 2 different values"),
        ({"folds": 31, "group": "patient"}, "only 30 groups of 'patient'"),
        ({"folds": 10**12}, "only 200 labelled nodes"),
    ],
)
def test_a_form_that_does_not_fit_the_graph(form, message):
    with pytest.raises(InputError, match=message):
        draw(graph_of(**COLUMNS, half=np.arange(210) % 2), **form)


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"fold": 10}, "data.split.fold: unknown key. Did you mean 'folds'"),
        ({"folds": 1}, "data.split.folds: should be greater than or equal to 2"),
        ({"per_class": 20, "val": 0.2}, "data.split.val: should be a valid integer"),
        ({"by": "year", "stratify": True}, "data.split.stratify: unknown key"),
        ({"group": "a", "train": 0.9}, "data.split: train, val and test must each"),
        ({"folds": 5, "group": "a", "stratify": True}, "data.split: folds can be stratified or keep groups whole"),
    ],
)
def test_a_mistake_in_a_form_names_its_key(form, message):
    with pytest.raises(InputError, match=message):
        load_config("gcn", "demo", {"data.split": form})


@pytest.mark.parametrize(
    ("trained", "held_out", "message"),
    [
        ([1, 1], [0, 1], "fewer than two classes"),
        ([[0.5, 2], [1.5, 2]], [[1, 3], [2, 4]], "fewer than two different values of 'y1'"),
        ([[0.5, np.nan], [1.5, np.nan]], [[1, 3], [2, 4]], "fewer than two different values of 'y1'"),
        ([[1, 1], [1, np.nan]], [[0, 1], [1, 0]], "no class that some have and others lack"),
    ],
)
def test_held_out_labels_do_not_make_a_split_trainable(trained, held_out, message):
    graph = graph_of(trained + held_out, time=np.array([0, 0, 1, 2]))
    with pytest.raises(InputError, match=message):
        check_trainable(graph, draw(graph, by="time"))
