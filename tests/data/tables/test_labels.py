import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_array_equal

from unimask.errors import InputError

RANDOM = np.random.default_rng(0)
COLOURS = ["red", "blue", "red", "blue"]


def test_numbers_in_any_spelling(tables):
    graph = tables({"price": ["$2", '"1,234.5"', "", "n/a", "50%", "\\N"]}, label="price")
    assert (graph.label_type, graph.targets, graph.classes) == ("number", ("price",), ())
    assert_array_equal(graph.y[:, 0], [2, 1234.5, nan, nan, 0.5, nan])
    assert "label: 'price', a number from 0.5 to 1,234.5; 3 unlabelled" in graph.notes


@pytest.mark.parametrize("label", [["b", "a"], "b,a", [2, 1]])
def test_several_numbers(tables, label):
    graph = tables({"a": [1, 2, ""], "b": [5, "", ""], "c": [7, 1, 3]}, label=label)
    assert (graph.targets, list(graph.columns)) == (("b", "a"), ["c"])
    assert_array_equal(graph.y, [[5, 1], [nan, 2], [nan, nan]])


@pytest.mark.parametrize("name", ["age", "target", "label"])
@pytest.mark.parametrize("cells", [RANDOM.integers(18, 90, 600), RANDOM.geometric(0.03, 600)], ids=["ages", "counts"])
def test_ages_and_counts_are_never_classes(tables, name, cells):
    try:
        assert tables({name: cells}, label=name).label_type == "number"
    except InputError as question:
        assert "data.label_type" in str(question) and name != "age"
    assert tables({name: cells}, label=name, label_type="number").y[:, 0].tolist() == cells.tolist()


def test_a_typo_among_numbers_is_reported(tables):
    with pytest.raises(InputError, match="line 32, column 'y': '1o' is not a number"):
        tables({"y": [*np.arange(30) / 4, "1o"]})


@pytest.mark.parametrize(
    "cells",
    [
        ["red;green", " Green ; red", "red", "", "green;"],
        ["red|green", "green|red", "red", "?", "green"],
        ["\"['red', 'green']\"", "\"['green', 'red']\"", "['red']", "", "['green']"],
    ],
)
def test_sets_of_classes(tables, cells):
    graph = tables({"label": cells})
    assert (graph.label_type, graph.classes) == ("multilabel", ("green", "red"))
    assert_array_equal(graph.y, [[1, 1], [1, 1], [0, 1], [nan, nan], [1, 0]])


@pytest.mark.parametrize("cells", [["a;b", "c;d"], ['"a,b"', "a", "b"]])
def test_cells_that_may_be_sets_are_a_question(tables, cells):
    with pytest.raises(InputError, match=r"one class or several. Set data.label_type"):
        tables({"label": cells})
    assert len(tables({"label": cells}, label_type="class").classes) == len(cells)
    assert tables({"label": cells}, label_type="multilabel").y[0].sum() == 2


def test_numbered_classes_in_sets(tables):
    cells = [*map(str, range(30)), "1;2"]
    assert tables({"label": cells}).y[-1].nonzero().ravel().tolist() == [1, 2]
    with pytest.raises(InputError, match="'1,2' may be a number or several classes"):
        tables({"label": [*cells[:-1], '"1,2"']})


def test_a_comma_in_a_name_is_no_set(tables):
    assert tables({"label": ['"Salem, OR"', '"Bend, OR"']}).classes == ("Bend, OR", "Salem, OR")


def test_columns_of_zeros_and_ones(tables):
    columns = {"a": [1, 0, "", "1.0"], "b": ["no", "yes", "", ""]}
    graph = tables(columns, label=["a", "b"])
    assert (graph.label_type, graph.classes) == ("multilabel", ("a", "b"))
    assert_array_equal(graph.y, [[1, 0], [0, 1], [nan, nan], [1, nan]])
    assert tables(columns, label=["a", "b"], label_type="class").y.tolist() == [0, 1, -1, 0]


@pytest.mark.parametrize("marker", ["NaN", "nan", "NULL", "?", "\\N"])
def test_the_usual_markers_mean_unlabelled(tables, marker):
    assert tables({"label": [*COLOURS, marker]}).y.tolist() == [1, 0, 1, 0, -1]
    assert marker in tables({"label": [*COLOURS, marker]}, unlabelled=[]).classes


@pytest.mark.parametrize(
    ("classes", "marker"), [(COLOURS, "unknown"), (COLOURS, "NA"), ([1, 0, 1, 0], -1), ([2, 1, 2, 1], "Unknown")]
)
def test_other_markers_are_a_question(tables, classes, marker):
    columns = {"label": [*classes, marker]}
    with pytest.raises(InputError, match=rf"line 6, column 'label': '{marker}' .* data.unlabelled"):
        tables(columns)
    assert tables(columns, unlabelled=marker).y.tolist() == [1, 0, 1, 0, -1]
    assert str(marker) in tables(columns, unlabelled=[]).classes
    assert str(marker) in tables({"label": [*classes, marker, ""]}).classes


@pytest.mark.parametrize("cells", [[-1, 1], [-2, -1, 0, 1]])
def test_minus_one_on_a_scale_is_a_class(tables, cells):
    assert tables({"label": cells * 3}).classes == tuple(map(str, cells))


def test_equal_numbers_are_one_class_and_codes_are_not_numbers(tables):
    assert tables({"label": ["1.0", "1.0", "1", "10", "1e+01", "2"]}).classes == ("1", "2", "10")
    assert tables({"label": ["007", "7"]}).classes == ("007", "7")


@pytest.mark.parametrize("shown", ["Person {}", "n{}", ""])
@pytest.mark.parametrize("name", ["class", "modularity_class"])
def test_a_display_name_gives_way(tables, shown, name):
    columns = {"Label": [shown.format(row) for row in range(40)], "x": RANDOM.random(40), "y": RANDOM.random(40)}
    graph = tables(columns | {name: COLOURS * 10})
    assert graph.classes == ("blue", "red") and graph.x.shape[1] == 2


def test_a_coordinate_is_not_taken_for_the_label(tables):
    with pytest.raises(InputError, match=r"coordinate.*data.label"):
        tables({"x": RANDOM.random(40), "y": RANDOM.random(40), "team": COLOURS * 10})
