"""`MaskAttention`: one expert as a layer for any PyTorch model."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from unimask.errors import InputError
from unimask.nn.architecture import Architecture
from unimask.nn.arguments import check_count
from unimask.nn.backbone import Backbone, build_towers
from unimask.nn.expert import Expert
from unimask.nn.options import ExpertOptions
from unimask.nn.tower import InputSizes
from unimask.plugins import load_installed

_EXPERT = "attention"


class MaskAttention(Backbone):
    """Attention under a mask, called as a PyG convolution is: `layer(x, edge_index, edge_attr=None, batch=None)`.

        out[u] = the sum over the v that u reads in `mask` of a(u, v) Value(x[v]), with the heads side by side

    x is [nodes, in_features] and the result [nodes, out_features]. A node that reads nothing gets zeros. A supernode
    starts as its members' mean, or as a learned token.

    Args:
        in_features: The width of x.
        out_features: The width of the result. Default: that of x.
        mask: An expression such as `A^2 - A`, or a dict of them by kind.
        edge_features: The width of `edge_attr`. If no other option reads it, `terms` gains `edge`.
        nodes, masks, engine: Those sections of a config.
        seed: That of random masks, such as `expander(6)`. The weights come from torch's generator.
        **options: The other options of an expert, such as `heads`, `score` and `attention_dropout`.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int | None = None,
        *,
        mask: str | Mapping[str, str] = "A",
        edge_features: int = 0,
        nodes: Mapping[str, Any] | None = None,
        masks: Mapping[str, str] | None = None,
        engine: Mapping[str, Any] | None = None,
        seed: int = 0,
        **options: Any,
    ) -> None:
        from unimask.nn.edge_mask import EdgeMask

        sizes = InputSizes(check_count("in_features", in_features, 1), check_count("edge_features", edge_features, 0))
        width = check_count("out_features", in_features if out_features is None else out_features, 1)
        expert = {"mask": mask, **options}
        model = {"width": width, "layers": 1, "input": [], "block": ["mix"], "experts": {_EXPERT: expert}}
        config = {"model": model, "nodes": nodes or {}, "masks": masks or {}, "engine": engine or {}}
        architecture = _validated(config)
        if edge_features and not architecture.reads_edge_features():
            expert["terms"] = [*options.get("terms", ()), "edge"]
            architecture = _validated(config)
        super().__init__(architecture, sizes, build_towers(architecture, sizes), seed=seed, edge_mask=EdgeMask())

    @property
    def expert(self) -> Expert:
        """It holds the weights: those of the score, such as `score.query` and `score.key`, and `value`."""
        mixture = self.towers["main"].steps[0].mix
        assert mixture is not None
        return mixture.experts[_EXPERT]

    def __repr__(self) -> str:
        return f"MaskAttention({self.in_features}, {self.out_features}, {self.expert.describe()})"


def _validated(config: dict[str, Any]) -> Architecture:
    """Mistakes are named by the layer's own keywords."""
    load_installed()
    try:
        return Architecture.model_validate(config)
    except ValidationError as error:
        problem = error.errors()[0]
        context = problem.get("ctx", {})
        keywords = {*ExpertOptions.model_fields, *config} - {"model"}
        keys = [str(key) for key in problem["loc"] if key in keywords] + ([context["key"]] if "key" in context else [])
        cause = str(context.get("error", problem["msg"]))
        cause = cause.removeprefix(f"model.experts.{_EXPERT}.").removeprefix("model.")
        raise InputError(": ".join(filter(None, ["MaskAttention", ".".join(keys), cause]))) from None
