"""A backbone: the towers of a config, as a module that takes any graph."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from unimask.engine import using_backend
from unimask.errors import InputError
from unimask.masks import REAL, NodeSet
from unimask.nn.architecture import Architecture
from unimask.nn.arguments import check_edge_attr, check_features, check_labels, check_not_batch
from unimask.nn.features import Features
from unimask.nn.idle import idle_parts
from unimask.nn.parallel import with_every_weight
from unimask.nn.passes import Pass
from unimask.nn.sharing import Attributes, shared_structure
from unimask.nn.step import Step
from unimask.nn.structure import Structure
from unimask.nn.tower import InputSizes, Tower
from unimask.nn.weighing import LOST_WEIGHTS, Weighing
from unimask.nn.weights import Parts

if TYPE_CHECKING:
    from unimask.nn.edge_mask import EdgeMask

log = logging.getLogger(__name__)


class Backbone(nn.Module):
    """The network of a config without its classifier, called as a PyG model is.

    `net(x, edge_index, edge_attr=None, batch=None, y=None, edge_weight=None)` gives [nodes, out_features], with the
    towers' embeddings side by side. It is built from sizes alone, and no mask joins two graphs of a `batch`.
    """

    def __init__(
        self,
        architecture: Architecture,
        sizes: InputSizes,
        towers: Mapping[str, Tower],
        *,
        seed: int = 0,
        edge_mask: "EdgeMask | None" = None,
    ) -> None:
        """`seed` is that of the random masks, such as `expander(6)`."""
        super().__init__()
        self.architecture = architecture
        self.algebra = architecture.algebra()
        self.sizes = sizes
        self.seed = seed
        self.towers = Parts(towers)
        self.edge_mask = edge_mask
        self.in_features = sizes.features
        self.out_features = sum(tower.width for tower in towers.values())

        steps = {path: module for path, module in self.named_modules() if isinstance(module, Step)}
        for path, step in steps.items():
            step.path = path
        self.resamples = any(step.resamples for step in steps.values())
        self.reads_edge_attr = sizes.edge_features > 0 and architecture.reads_edge_features()
        self.weighing = Weighing(architecture, sizes.edge_features)
        mask_parts = architecture.mask_parts()
        self._masks_read_attributes = any(part.reads_attributes for part in mask_parts)
        self._masks_read_labels = any(isinstance(part, NodeSet) and part.reads_labels for part in mask_parts)
        self._warned: set[str] = set()
        self._was_called = False
        # Follows `to`, `cuda` and `double`, also in a network that has no weights.
        self.placement: Tensor
        self.register_buffer("placement", torch.empty(0), persistent=False)

    @property
    def in_channels(self) -> int:
        """`in_features`, under the name that PyG's wrappers ask for."""
        return self.in_features

    @property
    def out_channels(self) -> int:
        return self.out_features

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        y: Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """`y` holds the classes of the training nodes, and -1 elsewhere."""
        # Masks and plans are NumPy's work, so a compiled model runs this module as it is, between two graphs.
        call = torch.compiler.disable(self._call) if torch.compiler.is_compiling() else self._call
        return call(x, edge_index, edge_attr, batch, y, edge_weight)

    def encode(self, run: Pass) -> Tensor:
        """[real nodes, out_features], by the plain forward pass of each tower."""
        nodes = run.structure.size(REAL)
        embeddings = [tower(run) for tower in self.towers.values()]
        embeddings = [h[:nodes] if len(h) > nodes else h for h in embeddings]  # without the supernodes
        return embeddings[0] if len(embeddings) == 1 else torch.cat(embeddings, 1)

    def begin(self, structure: Structure, features: Features, labels: Tensor | None = None, **others: Any) -> Pass:
        """A pass. In training it has its own draw of the sampled masks, and of the labels that are an input."""
        run = Pass(structure, features, labels, **others)
        if self.training and self.resamples:
            run.draw = int(torch.randint(1, 1 << 62, ()))
        if self.training and labels is not None:
            run.labels = labels * (torch.rand_like(labels[:, :1]) < self.architecture.model.label_input)
        return run

    @contextmanager
    def running(self) -> Iterator[None]:
        """What every pass needs around it."""
        with ExitStack() as stack:
            stack.enter_context(using_backend(self.architecture.engine.backend))
            device = self.placement.device.type
            if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
                stack.enter_context(torch.autocast(device, enabled=False))  # the kernels take one type
            if torch.is_inference_mode_enabled():  # plans are kept, and inference tensors could serve no training step
                stack.enter_context(torch.inference_mode(False))
                stack.enter_context(torch.no_grad())
            yield

    def reset_parameters(self) -> None:
        """Draw all weights anew, from torch's generator."""
        fresh = Parts(build_towers(self.architecture, self.sizes))
        self.towers.load_state_dict(fresh.state_dict())

    def __repr__(self) -> str:
        towers = "\n".join(f"({name}): {tower!r}" for name, tower in self.towers.items())
        return f"Backbone({self.in_features} -> {self.out_features}\n  " + towers.replace("\n", "\n  ") + "\n)"

    def _call(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Tensor | None,
        batch: Tensor | None,
        y: Tensor | None,
        edge_weight: Tensor | None,
    ) -> Tensor:
        if not self._was_called:  # not when it is built, as a run builds many and says this itself
            self._was_called = True
            for message in idle_parts(self.architecture):
                self._say_unused(message)
        with self.running():
            are_categories = any(self.architecture.categories.nodes or self.sizes.node_categories)
            x = check_features(x, self.in_features, self.placement, are_categories)
            if not len(x):
                return self.placement.new_zeros(0, self.out_features)
            check_not_batch(edge_attr, edge_index, len(x))
            y = self._labels(y, len(x))
            graph = Attributes(x, edge_attr) if self._masks_read_attributes else None
            structure = shared_structure(
                self.algebra,
                edge_index=edge_index,
                nodes=len(x),
                batch=batch,
                edge_weight=edge_weight,
                attributes=graph,
                labels=y if self._masks_read_labels else None,
                classes=self.sizes.label_features,
                seed=self.seed,
                like=self.placement,
            )
            if edge_weight is not None and self.weighing.loses_weights(structure):
                self._say_unused(LOST_WEIGHTS)
            features = Features(structure, self.architecture.encodings, x, self._edge_attr(edge_attr, edge_index))
            edge_mask = self.edge_mask.factors(structure) if self.edge_mask else None
            h = self.encode(self.begin(structure, features, self._label_input(y), edge_mask=edge_mask))
            return with_every_weight(h, self)

    def _edge_attr(self, edge_attr: Tensor | None, edge_index: Tensor) -> Tensor | None:
        if self.reads_edge_attr:
            are_categories = any(self.architecture.categories.edges or self.sizes.edge_categories)
            edges = edge_index.shape[1]
            return check_edge_attr(edge_attr, edges, self.sizes.edge_features, self.placement, are_categories)
        if self.weighing.are_weights(edge_attr):
            raise InputError("edge_attr: has one number for each edge. If those are weights, write edge_weight=...")
        if edge_attr is not None and not self._masks_read_attributes:
            self._say_unused(f"edge_attr: no expert reads it. {self._how_to_read_edges()}")
        return None

    def _how_to_read_edges(self) -> str:
        if self.architecture.reads_edge_features():
            return "Build the network with `edge_features`, the number of its columns."
        fix = "Give an expert" if self.sizes.edge_features else "Give `edge_features`, and an expert"
        return f"{fix} `terms: [edge]` or a `message` that reads them; or pass weights as `edge_weight`."

    def _labels(self, y: Tensor | None, nodes: int) -> Tensor | None:
        if not (self._masks_read_labels or self.architecture.model.label_input):
            return None
        if y is None:
            self._warn_once("No `y` is given, so what reads the training labels, such as the mask M_g3, has none.")
            return None
        return check_labels(y, nodes, self.sizes.label_features)

    def _label_input(self, y: Tensor | None) -> Tensor | None:
        if y is None or not self.architecture.model.label_input:
            return None
        if not self.sizes.label_features:
            raise InputError(
                "model.label_input: needs a vector for each class. Give build_backbone their number, `classes`."
            )
        return F.one_hot(y + 1, self.sizes.label_features + 1)[:, 1:].to(self.placement)

    def _say_unused(self, message: str) -> None:
        """Not an error, so that one loop can call many configs with the same arguments."""
        self._warn_once(message)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            log.warning(message)


def build_towers(architecture: Architecture, sizes: InputSizes) -> dict[str, Tower]:
    return {name: Tower(layout, architecture, sizes) for name, layout in architecture.towers().items()}
