"""A small graph and small models. One shape throughout, since each new one compiles kernels anew."""

from dataclasses import replace

import torch
from torch_geometric.data import Data

from unimask.config.load import load_config
from unimask.config.zoo import ZOO
from unimask.data import Graph
from unimask.tasks import Binding, Model, Task

MODELS = sorted(str(path.relative_to(ZOO).with_suffix("")) for path in ZOO.rglob("*.yaml"))
SHAPE = {"model.width": 16, "model.heads": 2}


def graph(nodes=40, edge_features=0):
    """Directed edges, some repeated and some self-loops. The last node is isolated."""
    random = torch.Generator().manual_seed(nodes)
    x, edges = torch.randn(nodes, 16, generator=random), torch.randint(nodes - 1, (2, 2 * nodes), generator=random)
    edge_attr = torch.randn(2 * nodes, edge_features, generator=random) if edge_features else None
    return Graph("small", x, edges, torch.arange(nodes) % 3, ("a", "b", "c"), edge_attr=edge_attr)


def simple(on):
    """The graph with each of its edges once."""
    return replace(on, edge_index=on.edge_index.unique(dim=1), edge_attr=None)


def data(nodes):
    """A PyG graph with two edge features, and labels for some of its nodes."""
    random = torch.Generator().manual_seed(nodes)
    edges = torch.randint(nodes, (2, 2 * nodes - 2), generator=random)
    return Data(
        x=torch.randn(nodes, 16, generator=random),
        edge_index=edges,
        edge_attr=torch.randn(edges.shape[1], 2, generator=random),
        y=torch.randint(-1, 3, (nodes,), generator=random),
    )


def randomised(module):
    """With every weight random: gates and biases that start at zero would hide mistakes."""
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point() and "codebooks" not in name:
            tensor.add_(0.3 * torch.rand_like(tensor) - 0.15)
    return module


def training_nodes(on):
    return torch.arange(on.nodes) % 2 == 0


def binding(config, on, train, **options):
    """Without `train` nodes, it sees no label."""
    task = Task.of(on, labels=None if train is None else on.y[train])
    return Binding(config, on, task, None if train is None else on.with_labels_of(train).y, **options)


def tower(model, number=0):
    return model.backbone.towers.values()[number]


def classifier(model, number=0):
    return model.head.classifiers.values()[number]


def embeddings(model):
    return model.outputs(embeddings=True).embeddings


def model(config, on, **overrides):
    """In evaluation mode, with every weight random."""
    overrides = SHAPE | {key.replace("__", "."): value for key, value in overrides.items()}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        built = Model(binding(load_config(config, None, overrides).config, on, training_nodes(on)))
        return randomised(built).eval()


def assert_same(got, expected, weights, tolerance=2e-4):
    """The results, and their gradients for these weights."""
    torch.testing.assert_close(got, expected, atol=tolerance, rtol=tolerance)
    slope, weights = torch.randn(got.shape, generator=torch.Generator().manual_seed(0)), list(weights)
    ours, theirs = (torch.autograd.grad(y, weights, slope, materialize_grads=True) for y in (got, expected))
    size = max(float(gradient.abs().max()) for gradient in theirs)
    torch.testing.assert_close(ours, theirs, atol=tolerance * size, rtol=tolerance)
