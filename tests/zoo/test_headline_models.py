"""Each headline model against a separate, dense statement of its maths, on the model's own weights."""

import pytest
import torch
import torch.nn.functional as F

from tests import small

GRAPH = small.simple(small.graph())
N = GRAPH.nodes
EYE = torch.eye(N)
EDGES = torch.zeros(N, N).index_put(tuple(GRAPH.edge_index), torch.ones(()))
A = (EDGES + EDGES.T + EYE).sign()
A_HAT = A / (A.sum(1, keepdim=True) * A.sum(0)).sqrt()
modes = pytest.mark.parametrize("mode", ["auto", "sparse", "dense"])


def lin(layer, x):
    return x @ layer.weight.T + layer.bias


def heads(x):
    return x.view(len(x), 2, -1).transpose(0, 1)


def softmax(score, mask):
    return score.masked_fill(mask == 0, -1e30).softmax(-1) * (mask != 0)


def dots(expert, readers, read, scale=1):
    return (heads(lin(expert.score.query, readers)) * scale) @ heads(lin(expert.score.key, read)).mT / 8**0.5


def weighted(expert, weights, read):
    return (weights @ heads(lin(expert.value, read))).transpose(0, 1).flatten(1)


def attention(expert, readers, read, mask):
    return weighted(expert, softmax(dots(expert, readers, read), mask), read)


def gcn(expert, x):
    return A_HAT @ x @ expert.value.weight.T + expert.value.bias


def layer_norm(norm, x):
    return F.layer_norm(x, x.shape[1:], norm.weight, norm.bias)


def batch_norm(norm, x):
    return (x - norm.running_mean) / (norm.running_var + 1e-5).sqrt() * norm.weight + norm.bias


def linears(chain):
    return [module for module in chain.modules() if isinstance(module, torch.nn.Linear)]


def feed_forward(chain, x, activation=F.relu):
    first, second = linears(chain)
    return lin(second, activation(lin(first, x)))


def transformer_block(step, h, attended, activation=F.relu):
    project, _, skip = step.post
    h = h + lin(project, attended)
    return h + feed_forward(skip, layer_norm(skip.inner[0], h), activation)


def members(model, name):
    return torch.tensor(model.structure.builder.members(name).toarray()).float()


def mean_of(groups, x):
    return groups @ x / groups.sum(1, keepdim=True)


@modes
def test_m3dphormer(mode):
    model = small.model("m3dphormer", GRAPH, nodes__cluster__count=5, engine__mode=mode)
    (tower,), B = model.backbone.towers.values(), members(model, "cluster")
    Y = F.one_hot(GRAPH.y).T * small.training_nodes(GRAPH).float()
    z = lin(tower.input[0], torch.cat([GRAPH.x, mean_of(B, GRAPH.x), mean_of(Y, GRAPH.x)]))
    total = h = z + z.relu()
    for (step,) in (layer.values() for layer in tower.layers):
        (local, cluster, label), (norm,) = step.mix.experts.values(), step.pre
        u = F.rms_norm(h, (16,), norm.weight, 1e-6) + norm.bias
        real, parts, classes = u.split([N, 5, 3])
        reader, read = (heads(lin(local.score.key, real)) * local.score.a[:, :, None]).sum(-1)
        near = weighted(local, softmax(F.leaky_relu(reader[..., None] + read[:, None], 0.2), A), real)
        middle = attention(cluster, real, u[: N + 5], torch.cat([EYE, B.T], 1))
        far = attention(label, real, classes, torch.ones(N, 3))
        b1, b2 = (real @ step.mix.gate.gate.T).sigmoid().split(1, 1)
        mixed = b1 * near + (1 - b1) * b2 * middle + (1 - b1) * (1 - b2) * far
        y = torch.cat([mixed, attention(cluster, parts, real, B), attention(label, classes, real, Y)])
        h = y.relu() + lin(step.post[0].residual, h)
        total = total + h
    small.assert_same(model(), lin(small.classifier(model, -1), total[:N]), model.parameters())


@modes
def test_goat(mode):
    model = small.model("goat", GRAPH, nodes__centroid__count=6, engine__mode=mode)
    model.train()()  # so that the codebook has learned something
    (tower,), step = model.eval().backbone.towers.values(), small.tower(model).steps[0]
    (local, far), (codebook,) = step.mix.experts.values(), step.codebooks.values()
    first, norm, _, second = tower.input
    h = lin(second, batch_norm(norm, lin(first, GRAPH.x)).relu())
    seen, bias = torch.zeros(N, N), 0
    for hop, learned in zip(["I", "hop1", "hop2", "hop3"], local.terms["kind_bias"].bias, strict=True):
        new = model.structure.mask(hop).to_dense()[:N, :N] * (1 - seen)
        seen, bias = seen + new, bias + new * (learned[:, None, None] - new.sum(1, keepdim=True).clamp(min=1).log())
    near = weighted(local, softmax(dots(local, h, h) + bias, seen), h)
    centroids = codebook.sums / codebook.mass[:, None]
    assert codebook.members.sum() == N
    wide = weighted(far, (dots(far, h, centroids) + codebook.members.log()).softmax(-1), centroids)
    y = feed_forward(step.post, batch_norm(step.post[0], torch.cat([near, wide], 1))).relu()
    small.assert_same(model(), lin(small.classifier(model, -1), y), model.parameters())


@modes
def test_cobformer(mode):
    model = small.model("cobformer", GRAPH, nodes__cluster__count=5, engine__mode=mode)
    (gnn, tower), B, h = model.backbone.towers.values(), members(model, "cluster"), GRAPH.x
    for (step,) in (layer.values() for layer in gnn.layers):
        h = gcn(step.mix.experts.values()[0], h).relu()
    first = lin(small.classifier(model), h)
    within, pool, across, merge = tower.steps
    h = layer_norm(tower.input[2], lin(tower.input[0], GRAPH.x).relu())
    h = transformer_block(within, h, attention(within.mix.experts.values()[0], h, h, B.T @ B))
    p = layer_norm(pool.post[0], mean_of(B, h))
    p = transformer_block(across, p, attention(across.mix.experts.values()[0], p, p, torch.ones(5, 5)))
    h = h + (lin(merge.mix.experts.values()[0].value, h) + lin(merge.mix.experts.values()[1].value, B.T @ p)).relu()
    small.assert_same(model(), (first + lin(small.classifier(model, -1), h)) / 2, model.parameters())


@modes
def test_exphormer(mode):
    model = small.model("exphormer", GRAPH, model__layers=2, engine__mode=mode)
    (tower,) = model.backbone.towers.values()
    x = model.binding.features.of_sets(("real",))
    h = torch.cat([lin(tower.input[1], x), tower.tokens["hub"].embedding])
    edges = F.pad(A - EYE, (0, 1, 0, 1))
    expander = model.structure.mask("expander(6)").to_dense() * (1 - edges)
    hub = 1 - torch.block_diag(torch.ones(N, N), torch.ones(1, 1))
    for (step,) in (layer.values() for layer in tower.layers):
        experts, then = (
            dict(zip(step.layout.experts, parts, strict=True))
            for parts in (step.mix.experts.values(), step.mix.then.values())
        )
        far = experts["global"]
        far.terms["kind_scale"].scale.data *= 8  # past the clamp
        kinds = zip([edges, expander, hub], far.terms["kind_scale"].scale, strict=True)
        score = sum(kind * dots(far, h, h, scale[:, None]) for kind, scale in kinds)
        assert score.abs().max() > 5
        wide = batch_norm(then["global"][1], weighted(far, softmax(score.clamp(-5, 5), edges + expander + hub), h) + h)
        near = batch_norm(then["local"][1], gcn(experts["local"], h[:N]) + h[:N])
        mixed = wide + F.pad(near, (0, 0, 0, 1))
        h = batch_norm(step.post[1], mixed + feed_forward(step.post[0], mixed))
    small.assert_same(model(), lin(small.classifier(model, -1), h[:N]), model.parameters())


@modes
def test_graph_vit(mode):
    model = small.model("graph_vit", GRAPH, nodes__cluster__count=5, engine__mode=mode)
    (tower,), B = model.backbone.towers.values(), members(model, "cluster")
    assert B.sum(0).max() > 1  # the patches overlap
    overlap = B @ B.T / (B @ B.T).sum(1, keepdim=True)
    walks = torch.stack([overlap.matrix_power(k).diagonal() for k in range(1, 9)], 1)
    h = lin(tower.input[0], torch.cat([GRAPH.x, mean_of(B.T, walks)], 1))
    p = lin(tower.input[0], torch.cat([mean_of(B, GRAPH.x), walks], 1))
    for step in tower.before.values()[:2]:
        h = h + gcn(step.mix.experts.values()[0], h).relu()
    p = p + mean_of(B, h)
    for (step,) in (layer.values() for layer in tower.layers):
        (expert,), u = step.mix.experts.values(), layer_norm(step.pre[0], p)
        p = transformer_block(step, p, weighted(expert, dots(expert, u, u).softmax(-1) * overlap, u), F.gelu)
    (read,) = tower.after.values()
    h = h + lin(read.mix.experts.values()[0].value, mean_of(B.T, layer_norm(read.pre[0], p)))
    small.assert_same(model(), lin(small.classifier(model, -1), layer_norm(tower.head[0], h)), model.parameters())
