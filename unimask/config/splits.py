"""The edits that must understand `data.split`: the keys of two forms do not mix, so a new form replaces the old."""

from collections.abc import Iterator, Set
from itertools import groupby
from typing import Any

from pydantic import TypeAdapter, ValidationError

from unimask.config.merge import Edit, Tree
from unimask.data.split_forms import SplitForm

SPLIT = ("data", "split")


def apply_to_data(tree: Tree, edits: list[Edit]) -> None:
    """`Tree.apply` for those edits of one file, one preset or one command line that lie under `data`."""
    under_data = (edit for edit in edits if edit.key[0] == "data")
    for _, of_one_source in groupby(under_data, lambda edit: edit.place.origin):
        together = list(of_one_source)
        old = tree.get(*SPLIT)
        new = {edit.key[2]: edit.value for edit in together if edit.key[:2] == SPLIT and edit.key[2:]}
        for key in _outdated(old, new.keys()):
            del old[key]
        tree.apply(together)
        for key, value in new.items():
            if value is None and any(key in _required(form) for form in _forms()):
                del tree.get(*SPLIT)[key]  # `by: null` leaves the shares


def _outdated(old: dict[str, Any], new: Set[str]) -> list[str]:
    """The old keys that do not fit the new ones' form."""
    old_form = _form_of(old.keys())
    new_form = _form_of(new)
    if old_form is None or new_form is None or new <= old_form.model_fields.keys():
        return []
    return [key for key, value in old.items() if not _takes(new_form, key, value)]


def _takes(form: type[SplitForm], key: str, value: Any) -> bool:
    """The value counts too, as `val` is a share in some forms and a count in others."""
    try:
        TypeAdapter(form.model_fields[key].rebuild_annotation(), config=form.model_config).validate_python(value)
    except (KeyError, ValidationError):
        return False
    return True


def _form_of(keys: Set[str]) -> type[SplitForm] | None:
    return next((form for form in _forms() if _required(form) <= keys <= form.model_fields.keys()), None)


def _forms(base: type[SplitForm] = SplitForm) -> Iterator[type[SplitForm]]:
    for form in base.__subclasses__():
        yield form
        yield from _forms(form)


def _required(form: type[SplitForm]) -> set[str]:
    return {name for name, field in form.model_fields.items() if field.is_required()}
