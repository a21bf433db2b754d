"""What a plug-in returns has its effect, or is refused in its own terms."""

import numpy as np
import pytest
import torch
from torch import nn

import unimask
from tests import small
from unimask import Activation, InputError, Scored
from unimask.nn import MaskAttention
from unimask.options import Component

DATA = small.data(20)


@pytest.fixture(autouse=True)
def forget_plugins(monkeypatch):
    for family in Component.__subclasses__():
        monkeypatch.setattr(family, "choices", dict(family.choices))


def call(**options):
    return MaskAttention(16, heads=2, **options)(DATA.x, DATA.edge_index)


@pytest.mark.parametrize("shape", [(), (2,), (2, 1)])
def test_a_learned_scale_gets_its_gradient(shape):
    class Tempered(unimask.Score, by="tempered"):
        def weights(self, sizes):
            return {"query": sizes.linear(), "key": sizes.linear(), "t": nn.Parameter(torch.rand(shape) + 0.5)}

        def score(self, w, readers, read):
            return Scored(readers.project(w.query), read.project(w.key), scale=w.t)

    layer = MaskAttention(16, heads=2, mask="M_g1", score="tempered")
    w = layer.expert.score
    q, k, v = (linear(DATA.x).view(-1, 2, 8).transpose(0, 1) for linear in (w.query, w.key, layer.expert.value))
    expected = ((q @ k.mT * w.t.reshape(-1, 1, 1)).softmax(-1) @ v).transpose(0, 1).flatten(1)
    small.assert_same(layer(DATA.x, DATA.edge_index), expected, [w.t])


@pytest.mark.parametrize(
    ("how", "result", "message"),
    [
        ("softmax", lambda q: (q, q), "gave an object of the type tuple. Return unimask.Scored"),
        ("softmax", lambda q: Scored(q, q, activation="tanh"), "`activation` is 'tanh'.*TANH"),
        ("softmax", lambda q: Scored(q, q, prior=np.ones(20)), "`prior` is .*ndarray"),
        ("softmax", lambda q: Scored(q, q, scale=torch.ones(3)), "one for each head"),
        ("softmax", lambda q: Scored(q, q, activation=Activation.CLAMP, bend=nn.Parameter(q.sum())), "no gradient"),
        ("sum", lambda q: Scored(q, q, own=torch.ones(20, 2)), "`own` has the shape"),
    ],
)
def test_mistakes_in_a_score(how, result, message):
    class Mistaken(unimask.Score, by="mistaken"):
        normalise = how

        def score(self, w, readers, read):
            return result(readers.states().view(-1, 2, 8))

    with pytest.raises(InputError, match=f"the score 'mistaken': .*{message}"):
        call(score="mistaken")


@pytest.mark.parametrize(("how", "unused"), [("softmax", "own"), ("none", "own"), ("sum", "row_weight")])
def test_what_a_score_gives_in_vain_is_said_once(how, unused, caplog):
    class Idle(unimask.Score, by="idle"):
        normalise = how

        def score(self, w, readers, read):
            q = readers.states().view(-1, 2, 8).abs()
            return Scored(q, q, **{unused: torch.ones(20)})

    call(score="idle")
    call(score="idle")
    assert caplog.text.count(f"the score 'idle': `{unused}`") == 1


@pytest.mark.parametrize(("family", "method"), [(unimask.PairScore, "score"), (unimask.Score, "weigh")])
def test_a_method_that_nothing_calls_is_refused(family, method):
    with pytest.raises(InputError, match=f"`{method}` is never called"):
        type("Mistaken", (family,), {method: lambda self: None, "__module__": __name__}, by="mistaken")
    assert "mistaken" not in family.choices


@pytest.mark.parametrize(
    ("family", "methods", "message"),
    [
        ("PairScore", {"weights": lambda self, shape: {}}, r"super\(\).weights"),
        ("PairScore", {"weights": lambda self, shape: shape.linear()}, "`weights` gave .*Linear"),
        ("PairScore", {"pair": lambda self, w, q, k, e: None}, "`pair` of the score 'mistaken' gave nothing"),
        ("PairScore", {"weigh": lambda self, scores: scores.sum(1)}, "`weigh` of the score 'mistaken' gave the shape"),
        ("PairBias", {"describe": lambda self, topology, readers, read: 1.0}, "`describe` of the bias 'mistaken'"),
        (
            "PairBias",
            {"describe": lambda self, topology, readers, read: read * 1.0, "bias": lambda self, w, given: given},
            r"`bias` of the bias 'mistaken' gave the shape .*\[entries, heads\]",
        ),
        ("Operation", {"apply": lambda self, w, x: x[:, :8]}, r"`apply` of the operation 'mistaken' gave .*\[20, 8\]"),
    ],
)
def test_mistakes_in_other_parts(family, methods, message):
    type("Mistaken", (getattr(unimask, family),), methods | {"__module__": __name__}, by="mistaken")
    options = {
        "PairScore": {"score": "mistaken"},
        "PairBias": {"terms": ["mistaken"]},
        "Operation": {"then": ["mistaken"]},
    }
    with pytest.raises(InputError, match=message):
        call(**options[family])


def test_a_plugin_that_is_defined_again_gets_a_new_plan():
    def result(factor):
        class Towards(unimask.PairBias, by="towards"):
            def describe(self, topology, readers, read):
                return factor * read

            def bias(self, w, described):
                return described[:, None].expand(-1, 2)

        torch.manual_seed(0)
        return call(terms=["towards"])

    assert not torch.allclose(result(1.0), result(-1.0))


def test_a_readout_must_have_the_width_that_it_names():
    class Wide(unimask.Readout, by="wide"):
        def fuse(self, w, states):
            return torch.cat(states, 1)

    overrides = small.SHAPE | {"model.readout": "wide"}
    with pytest.raises(InputError, match="`fuse` of the readout 'wide' gave the shape"):
        unimask.build_backbone("gcn", 16, overrides=overrides)(DATA.x, DATA.edge_index)
    with pytest.raises(InputError, match="`fuse` of the readout 'wide' gave the shape"):
        unimask.build_model("gcn", overrides=overrides)()


def test_a_score_that_only_normalises_gets_the_edges_features_as_a_term():
    class Soft(unimask.PairScore, by="soft"):
        def weigh(self, scores):
            return scores.softmax(-1)

    ours = MaskAttention(16, heads=2, score="soft", edge_features=2)
    dot = MaskAttention(16, heads=2, edge_features=2)
    dot.load_state_dict(ours.state_dict())
    columns = DATA.edge_attr.clone().requires_grad_()
    small.assert_same(ours(DATA.x, DATA.edge_index, columns), dot(DATA.x, DATA.edge_index, columns), [columns])


def test_a_loss_term_changes_training_and_is_named_in_the_run_folder(tmp_path):
    class Small(unimask.LossTerm, by="small_logits"):
        reads_labels = False

        def value(self, outputs, targets):
            return outputs.fused.square().mean()

    def run(losses, **options):
        overrides = small.SHAPE | {"train": {"epochs": 5, "lr": 0.02, "losses": losses}}
        return unimask.run("gcn", overrides=overrides, **options)

    def sureness(result):
        return result.predict().select_dtypes("float").max(axis=1).mean()

    assert sureness(run({"small_logits": 100}, out=tmp_path / "run")) < 0.9 * sureness(run({}))
    assert "LossTerm:small_logits" in (tmp_path / "run" / "run.json").read_text()
    with pytest.raises(InputError, match=r"train\.losses.*small_logit.*Did you mean 'small_logits'"):
        run({"small_logit": 0.1})
