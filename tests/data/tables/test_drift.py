import numpy as np
import pytest

from unimask.data import Encoder
from unimask.errors import InputError


def month(seed, rows=120):
    random = np.random.default_rng(seed)
    return {
        "spend": random.normal(40, 10, rows).round(2),
        "views": random.lognormal(3, 2, rows).round(1),
        "plan_id": random.integers(1, 4, rows),
        "town": [f"t{town}" for town in random.integers(80, size=rows)],
        "joined": np.datetime64("2024-01-01") + random.integers(365, size=rows) + 30 * seed,
        "label": random.choice(["a", "b"], rows),
    }


NEXT = month(1)


@pytest.fixture
def encoder(tables):
    return Encoder.model_validate_json(tables(month(0)).encoder.model_dump_json())


@pytest.mark.parametrize("rows", [1, 5, 300])
def test_an_ordinary_month_passes(tables, encoder, rows):
    assert tables(month(2, rows), encoder=encoder).nodes == rows


def test_a_few_odd_cells_pass(tables, encoder):
    odd = {"spend": [4000, "", *NEXT["spend"][2:]], "plan_id": [9, 9, *NEXT["plan_id"][2:]]}
    assert tables(NEXT | odd, encoder=encoder).nodes == 120


def test_equal_numbers_are_one_category(tables, encoder):
    floats = tables(NEXT | {"plan_id": ["", *NEXT["plan_id"][1:] * 1.0]}, encoder=encoder)
    assert floats.x[1:].equal(tables(NEXT, encoder=encoder).x[1:])
    mixed = tables({"shop_id": ["1", "1.0", "01", "2", "2"], "label": list("abaab")}, features=["shop_id"])
    assert mixed.encoder.columns[0].levels == ("01", "1", "2") and mixed.x[0].equal(mixed.x[1])


@pytest.mark.parametrize(
    ("name", "cells", "problem"),
    [
        ("spend", NEXT["spend"] * 100, "far out of range"),
        ("spend", NEXT["spend"] / 100, "another unit"),
        ("views", NEXT["views"] * 100, "(another unit|out of range)"),
        ("spend", [""] * 120, "wholly empty"),
        ("town", [""] * 120, "wholly empty"),
        ("plan_id", NEXT["plan_id"] + 10, "never saw"),
        ("joined", ["1970-01-01"] * 120, "far out of range"),
    ],
)
def test_a_changed_column_stops_the_prediction(tables, encoder, name, cells, problem):
    with pytest.raises(InputError, match=rf"column '{name}' .*{problem}.*data\.allow_drift to \[{name}\]"):
        tables(NEXT | {name: cells}, encoder=encoder)
    allowed = tables(NEXT | {name: cells}, encoder=encoder, allow_drift=[name])
    assert any(note.startswith(f"'{name}' ") for note in allowed.notes)


def test_edge_columns_are_checked_too(tables):
    def edges(unit):
        return {"source": ["n0"] * 120, "target": ["n1"] * 120, "weight": NEXT["spend"] * unit}

    with pytest.raises(InputError, match=r"edges.csv: column 'weight'"):
        tables(NEXT, edges(60), encoder=tables(NEXT, edges(1)).encoder)


def test_a_run_without_profiles_warns_and_predicts(tables, encoder, caplog):
    codes = tuple(code.model_copy(update={"profile": None}) for code in encoder.columns)
    cents = NEXT | {"spend": NEXT["spend"] * 100}
    graph = tables(cents, encoder=encoder.model_copy(update={"columns": codes}))
    assert graph.x.equal(tables(cents, encoder=encoder, allow_drift=True).x)
    assert "column 'spend': is far out of range" in caplog.text
