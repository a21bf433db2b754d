import pytest

from unimask.config.load import load_config
from unimask.errors import InputError

MODEL = {"model.experts.local": "A"}


def split_of(config, *overrides):
    return load_config(config, None, overrides).config.data.model_dump(exclude_unset=True)["split"]


@pytest.mark.parametrize(
    ("old", "new", "merged"),
    [
        ({"by": "year"}, "random", "random"),
        ("public", {"by": "year"}, {"by": "year"}),
        ({"by": "year", "train": 0.5}, {"folds": 5}, {"folds": 5}),
        ({"by": "year", "train": 0.5}, {"by": "month"}, {"by": "month", "train": 0.5}),
        ({"by": "year", "train": 0.5}, {"val": 0.1}, {"by": "year", "train": 0.5, "val": 0.1}),
        ({"by": "year", "train": 0.5}, {"group": "town"}, {"group": "town", "train": 0.5}),
        ({"by": "year", "train": 0.5}, {"by": None}, {"train": 0.5}),
        ({"train": 0.5, "val": 0.3}, {"stratify": True}, {"train": 0.5, "val": 0.3, "stratify": True}),
        ({"train": 0.5, "test": 0.1}, {"val": 50, "per_class": 20}, {"val": 50, "per_class": 20}),
        ({"per_class": 20, "val": 50}, {"train": 0.5}, {"train": 0.5}),
        ({"per_class": 20, "val": 50}, {"test": None}, {"per_class": 20, "val": 50, "test": None}),
        ({"folds": 5}, {"group": "town"}, {"folds": 5, "group": "town"}),
        ({"folds": 5}, {"train": 0.5, "stratify": True}, {"train": 0.5, "stratify": True}),
        ({"group": "town", "train": 0.5}, {"folds": 5}, {"folds": 5, "group": "town"}),
    ],
)
def test_another_form_replaces_the_old_one_from_any_source(old, new, merged, tmp_path):
    parent = MODEL | {"data.split": old}
    (tmp_path / "parent.yaml").write_text(repr(parent))
    assert split_of(parent, f"data.split={new}".replace("None", "null")) == merged
    assert split_of(parent | {"presets": {"demo": {"data.split": new}}}) == merged
    assert split_of({"extends": str(tmp_path / "parent.yaml"), "data.split": new}) == merged


def test_the_last_of_two_settings_wins_and_one_mapping_of_two_forms_is_a_mistake():
    assert split_of(MODEL, "data.split.folds=5", "data.split.by=year") == {"by": "year"}
    assert split_of(MODEL, "data.split.val=50", "data.split.per_class=20") == {"val": 50, "per_class": 20}
    with pytest.raises(InputError, match=r"data\.split\.by: unknown key"):
        split_of(MODEL | {"data.split": {"folds": 5, "by": "year"}})
