"""What an operation is, and how a list of them becomes a `Chain`. The built-in ones are in `operations.py`."""

from collections.abc import Sequence

from torch import Tensor

from unimask.nn import chains
from unimask.nn.chains import Activate, Chain, Link, Setting
from unimask.nn.returned import check_shape
from unimask.nn.weights import Named, Weights
from unimask.options import Component


class Operation(Component):
    """A name in chains. A new one is a subclass, `class Silu(Operation, by="silu")`, with `apply`.

    Its fields are its numbers, in order, as in `scale(0.5)`.
    """

    named_in = ("model",)

    def weights(self, width: int) -> Named:
        return {}

    def apply(self, w: Weights, x: Tensor) -> Tensor:
        """[rows, width] from [rows, width], each row by itself. `w.training` says whether the model trains."""
        raise NotImplementedError(f"the operation '{self.by}' must define apply(self, w, x)")

    def link(self, width: int, setting: Setting) -> Link | None:
        """Its module, for an x of this width."""
        return chains.Applied(self._checked_apply, self.weights(width), width, self.text(setting))

    def spelled_out(self) -> Sequence["Operation"]:
        return [self]

    def stage(self) -> int | None:
        """Its place in an `Activate`, if it can be part of one. It then has `fill` in place of `link`."""
        return None

    def fill(self, link: Activate, setting: Setting) -> None:
        raise NotImplementedError

    def text(self, setting: Setting) -> str:
        numbers = [str(value) for name, value in self if name in self.model_fields_set]
        return f"{self.by}({', '.join(numbers)})" if numbers else self.by

    def _checked_apply(self, w: Weights, x: Tensor) -> Tensor:
        method = f"`apply` of the operation '{self.by}'"
        return check_shape(self.apply(w, x), x.shape, method=method, axes="rows, width")


def build_chain(operations: Sequence[Operation], width: int, setting: Setting) -> Chain:
    """The modules for an x of this width. A run such as `relu, dropout, add` becomes one link."""
    links: list[Link] = []
    for run in _runs([part for operation in operations for part in operation.spelled_out()]):
        entering = links[-1].width if links else width
        if run[0].stage() is None:
            link = run[0].link(entering, setting)
        else:
            link = Activate(entering, ", ".join(operation.text(setting) for operation in run))
            for operation in run:
                operation.fill(link, setting)
        if link is not None:
            links.append(link)
    return Chain(links, width)


def _runs(operations: list[Operation]) -> list[list[Operation]]:
    runs: list[list[Operation]] = []
    before = None
    for operation in operations:
        stage = operation.stage()
        if stage is not None and before is not None and before < stage:
            runs[-1].append(operation)
        else:
            runs.append([operation])
        before = stage
    return runs
