"""When the GPU's memory runs out, say which expert takes the most and what to change."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from unimask.tasks import Binding

ENTRY_BYTES = 12  # a listed entry's far node in each direction, and its place
NODE_BYTES = 4 * 4  # for each unit of width: a query, a key, a value and a result


@contextmanager
def explained(binding: Binding) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        error.add_note(_advice(binding))
        raise


def _advice(binding: Binding) -> str:
    """From the masks on the host alone: the device has no room for more."""
    states: Counter[str] = Counter()
    masks: dict[str, dict[str, int]] = {}
    for tower in binding.architecture.towers().values():
        for step in tower.steps.values():
            for name, expert in step.experts.items():
                for expression in expert.kinds:
                    tiles = binding.builder.mask(expression).tiles.values()
                    masks.setdefault(name, {})[expression] = sum(t.listed.nnz + t.holes.nnz for t in tiles)
                    nodes = max((max(tile.shape) for tile in tiles), default=0)
                states[name] += nodes * binding.architecture.model.width * tower.options.layers * NODE_BYTES
    other = "Or set train.batch_nodes, lower model.width or model.layers, or use --device cpu."
    if not masks:
        return f"The GPU is full, and no expert is the cause. {other}"
    name = max(masks, key=lambda name: states[name] + ENTRY_BYTES * sum(masks[name].values()))
    mask = " | ".join(masks[name])
    entries = sum(masks[name].values())
    fix = "Drop it, by setting it to null."
    if ENTRY_BYTES * entries > states[name]:
        fix = f"Give it a smaller mask, such as 'sample({mask}, 20)'."
    return (
        f"The GPU is full. The costliest expert is '{name}' ({mask}): about {ENTRY_BYTES * entries / 1e6:,.1f} MB "
        f"for its {entries:,} listed entries and {states[name] / 1e6:,.1f} MB for its states. {fix} {other}"
    )
