"""`MaskAttention`: one expert as a layer for any PyTorch model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError
from torch import Tensor

from unimask.errors import InputError, suggest
from unimask.masks import REAL
from unimask.nn.architecture import Architecture
from unimask.nn.arguments import check_columns, check_count
from unimask.nn.backbone import Backbone, build_towers
from unimask.nn.expert import Expert
from unimask.nn.idle import idle_parts
from unimask.nn.options import ExpertOptions
from unimask.nn.tower import InputSizes
from unimask.plugins import load_installed

_EXPERT = "attention"
_KEYWORDS = ["in_features", "out_features", "edge_features", "nodes", "masks", "engine", "seed"]
_PYG_KEYWORDS = {
    "in_channels": "Write in_features.",
    "out_channels": "Write out_features, the width of all heads together.",
    "edge_dim": "Write edge_features.",
    "dropout": "Write attention_dropout.",
    "aggr": "Write score='sum', 'mean' or 'max'.",
    "add_self_loops": "The mask says that: A has every self-loop, A - I none, and E the stored edges.",
    "concat": "The heads always lie side by side. To mix them, write then=['linear'].",
    "negative_slope": "Write score={'by': 'additive', 'slope': 0.2}.",
    "root_weight": "The layer has none. To add one, write then=['add'].",
    "cached": "Leave it out: calls with the same edges always share their masks.",
}


class MaskAttention(Backbone):
    """Attention under a mask, called as a PyG convolution is: `layer(x, edge_index, edge_attr=None, batch=None)`.

        out[u] = the sum over the v that u reads in `mask` of a(u, v) Value(x[v]), with the heads side by side

    x is [nodes, in_features] and the result [nodes, out_features]. A node that reads nothing gets zeros. A supernode
    starts as its members' mean, or as a learned token.

    Args:
        in_features: The width of x. Or, for columns of categories, how many values each has: `[28]`.
        out_features: The width of the result. Default: that of x, unless the score or `then` changes it.
        mask: An expression such as `A^2 - A`, or a dict of them by kind.
        edge_features: As `in_features`, for `edge_attr`. If no other option reads it, `terms` gains `edge`.
        nodes, masks, engine: Those sections of a config.
        seed: That of random masks, such as `expander(6)`. The weights come from torch's generator.
        **options: The other options of an expert, such as `heads`, `score` and `attention_dropout`.
    """

    def __init__(
        self,
        in_features: int | Sequence[int],
        out_features: int | None = None,
        *,
        mask: str | Mapping[str, str] = "A",
        edge_features: int | Sequence[int] = 0,
        nodes: Mapping[str, Any] | None = None,
        masks: Mapping[str, str] | None = None,
        engine: Mapping[str, Any] | None = None,
        seed: int = 0,
        **options: Any,
    ) -> None:
        from unimask.nn.edge_mask import EdgeMask

        with _in_own_words():
            _check_keywords(options)
            sizes = _input_sizes(in_features, edge_features)
            if sizes.node_categories and out_features is None:
                raise InputError("out_features: is missing. Categories have no width of their own, so give one.")
            width = check_count("out_features", sizes.features if out_features is None else out_features, 1)
            expert = {"mask": mask, **options}
            model = {"width": width, "layers": 1, "input": [], "block": ["mix"], "experts": {_EXPERT: expert}}
            config = {"model": model, "nodes": nodes or {}, "masks": masks or {}, "engine": engine or {}}
            architecture = _validated(config)
            if sizes.edge_features and not architecture.reads_edge_features():
                expert["terms"] = _with_edge_term(architecture.experts()[_EXPERT])
                architecture = _validated(config)
            _check_all_has_an_effect(architecture)
            super().__init__(architecture, sizes, build_towers(architecture, sizes), seed=seed, edge_mask=EdgeMask())
            if out_features not in (None, self.out_features):
                raise InputError(
                    f"out_features: is {out_features}, but `values`, `score` and `then` give the width "
                    f"{self.out_features}. End `then` with a map, as in then=['linear'], or leave out out_features."
                )

    @property
    def expert(self) -> Expert:
        """It holds the weights: those of the score, such as `score.query` and `score.key`, and `value`."""
        mixture = self.towers["main"].steps[0].mix
        assert mixture is not None
        return mixture.experts[_EXPERT]

    def __repr__(self) -> str:
        return f"MaskAttention({self.in_features}, {self.out_features}, {self.expert.describe()})"

    def _call(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Tensor | None,
        batch: Tensor | None,
        y: Tensor | None,
        edge_weight: Tensor | None,
    ) -> Tensor:
        if edge_weight is None and self.weighing.are_weights(edge_attr):
            edge_weight = edge_attr
            edge_attr = None
        with _in_own_words():
            return super()._call(x, edge_index, edge_attr, batch, y, edge_weight)

    def _how_to_read_edges(self) -> str:
        return "Build the layer with `edge_features`, the number of its columns; or pass weights as `edge_weight`."

    def _say_unused(self, message: str) -> None:
        raise InputError(message)


@contextmanager
def _in_own_words() -> Iterator[None]:
    """Mistakes are named by the layer's keywords, and not by the keys of the config behind it."""
    try:
        yield
    except InputError as error:
        message = str(error)
        for key in f"model.experts.{_EXPERT}.", f"model.experts.{_EXPERT}: ", "model.":
            message = message.removeprefix(key)
        raise InputError(f"MaskAttention: {message}").with_traceback(error.__traceback__) from None


def _check_keywords(options: Mapping[str, Any]) -> None:
    for key in options:
        if key not in ExpertOptions.model_fields:
            hint = _PYG_KEYWORDS.get(key) or suggest(key, [*_KEYWORDS, *ExpertOptions.model_fields])
            raise InputError(f"{key}: unknown key. {hint}")


def _input_sizes(in_features: int | Sequence[int], edge_features: int | Sequence[int]) -> InputSizes:
    features, node_categories = check_columns("in_features", in_features, fewest=1)
    edge_columns, edge_categories = check_columns("edge_features", edge_features, fewest=0)
    return InputSizes(
        features, edge_columns, node_categories=node_categories, edge_categories=edge_categories, real_rows_only=True
    )


def _with_edge_term(expert: ExpertOptions) -> list[Any]:
    if expert.score.has_logits:
        return [*expert.terms, "edge"]
    chain = "pair" if expert.makes_vectors else "message"
    raise InputError(
        f"edge_features: the score '{expert.score.by}' does not read them by itself. Add them to each {chain} with "
        f"{chain}=[{{'plus': ['linear']}}]. Weights need no edge_features, and are passed as `edge_weight`."
    )


def _check_all_has_an_effect(architecture: Architecture) -> None:
    expert = architecture.experts()[_EXPERT]
    algebra = architecture.algebra()
    if not any(reader == REAL for kind in expert.kinds for reader, _ in algebra.pairs(kind)):
        raise InputError(
            f"mask: no real node reads in {expert.written_mask}, and the layer returns real nodes only. Let them read, "
            "as in member(graph) or M_c3. To pool, use PyG's global_mean_pool on the result."
        )
    if expert.update:
        raise InputError("update: does nothing, as a pair's state ends with the call. Use unimask.build_backbone.")
    for message in idle_parts(architecture):
        raise InputError(message)


def _validated(config: dict[str, Any]) -> Architecture:
    load_installed()
    try:
        return Architecture.model_validate(config)
    except ValidationError as error:
        problem = error.errors()[0]
        context = problem.get("ctx", {})
        keywords = {*ExpertOptions.model_fields, *config} - {"model"}
        keys = [str(key) for key in problem["loc"] if key in keywords]
        if "key" in context:
            keys.append(context["key"])
        cause = str(context.get("error", problem["msg"]))
        raise InputError(f"{'.'.join(keys)}: {cause}" if keys else cause) from None
