"""The place where PyG's `Explainer` puts its edge mask. Importing this module imports PyG, which takes seconds."""

import torch.nn.functional as F
from torch import Tensor
from torch_geometric.nn import MessagePassing

from unimask.masks.pooling import mean_over
from unimask.nn.structure import Structure


class EdgeMask(MessagePassing):
    """An explainer sets its mask on every `MessagePassing` module of a model. This one passes no messages itself.

    The mask multiplies the weight of each entry that is an edge, in the experts whose masks name `A` or `E`.
    """

    def factors(self, structure: Structure) -> Tensor | None:
        """A factor for each of the topology's `distinct_edges`, then 1 for a pair that is no edge."""
        if not self.explain or self._edge_mask is None:
            return None
        mask = self._edge_mask.sigmoid() if self._apply_sigmoid else self._edge_mask
        means = mean_over(structure.topology.distinct_edges.repeats[:-1], mask[:, None].to(structure.dtype))
        return F.pad(means[:, 0], (0, 1), value=1.0)
