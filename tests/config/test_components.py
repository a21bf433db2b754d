import pytest

from unimask.config.load import load_config
from unimask.config.mistakes import UnknownKey
from unimask.errors import InputError

ENCODED = {"model.experts.local": "A", "encodings": {"walk": {"over": "A^2"}, "far": "laplacian"}}


@pytest.fixture(params=["as typed", "as a run writes it"])
def config(request):
    return ENCODED if request.param == "as typed" else load_config(ENCODED).config.written()


def encodings(config, *overrides):
    found = load_config(config, None, overrides).config.encodings
    return {name: (encoding.by, encoding.count, getattr(encoding, "over", None)) for name, encoding in found.items()}


def test_encodings_merge_by_key(config):
    walk = {"walk": ("walk", 8, "A^2")}
    far = {"far": ("laplacian", 8, "A")}
    assert encodings(config) == encodings(config, "encodings.degree=null") == walk | far
    assert encodings(config, "encodings.walk=null") == far
    assert encodings(config, "encodings.walk.count=4") == far | {"walk": ("walk", 4, "A^2")}
    assert encodings(config, "encodings.far.count=4") == walk | {"far": ("laplacian", 4, "A")}
    assert encodings(config, "encodings.far=mass") == walk | {"far": ("mass", 8, None)}
    assert encodings(config, "encodings.walk=mass") == far | {"walk": ("mass", 8, None)}
    assert encodings(config, "encodings.walk=null", "encodings.walk.count=4") == far | {"walk": ("walk", 4, "A")}
    assert encodings(config, "encodings=null", "encodings.mass={}") == {"mass": ("mass", 8, None)}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("encodings.wlak=null", r"no 'wlak' to remove\. Did you mean 'walk'"),
        ("encodings.wlak.count=4", r"encodings\.wlak: .*Did you mean 'walk'"),
        ("encodings.walk.cont=4", r"encodings\.walk\.cont: unknown key\. Did you mean 'count'"),
        ("encodings.walk.count=0", r"encodings\.walk\.count: should be greater"),
        ("encodings.walk.count=true", r"encodings\.walk\.count: should be a number"),
        ("encodings.walk=4", r"encodings\.walk: should be a mapping"),
        ("model.terms=[egde]", r"model\.terms\.0: unknown choice 'egde'\. Did you mean 'edge'"),
        ("model.terms=edge", r"model\.terms: should be a list"),
        ("model.block=[mix, rleu]", r"model\.block: unknown operation 'rleu'\. Did you mean 'relu'"),
    ],
)
def test_a_mistake_names_its_key(config, setting, message):
    with pytest.raises(InputError, match=message):
        load_config(config, None, [setting])


def test_a_misspelt_encoding_does_not_wait_for_its_preset():
    with pytest.raises(UnknownKey, match="Did you mean 'walk'"):
        load_config(ENCODED | {"presets": {"cora": {"encodings.wlak.count": 4}}})
