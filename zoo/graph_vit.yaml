name: Graph ViT
about: A transformer over overlapping patches (He et al., 2023).
extends: transformer
nodes: {cluster: {by: metis, count: 128, halo: 1}}
masks: {overlap: member(cluster).T @ member(cluster)}
encodings: {walk: {count: 8, over: overlap}}
model:
  block: [norm, mix, linear, dropout, add, {skip: [norm, linear(2), gelu, dropout, linear, dropout]}]
  experts:
    global: null
    local: {mask: A, score: degree}
    pool: {mask: member(cluster).T, score: mean, values: input}
    cluster: {mask: M_c1, weight: overlap}
    read: {mask: member(cluster), score: mean}
  steps:
    encode: {stage: before, repeat: 2, use: [local], block: [mix, relu, dropout, add]}
    pool: {stage: before, use: [pool], block: [mix, add]}
    attend: {}
    read: {stage: after, use: [read], block: [norm, mix, dropout, add]}
tasks:
  graph:
    nodes: {cluster.count: 32, copy: {by: copies, of: cluster}, edge: {by: pairs, of: A - I}}
    masks:
      own: member(copy).T
      patch_edges: own @ target(edge) & inside(copy, cluster) @ member(cluster).T @ source(edge)
    encodings: {node_walk: {by: walk, count: 20, over: A - I}}
    model: {layers: 4, dropout: 0, input: [linear], pooled: [cluster], head: [norm, linear, relu], router: sum}
    model.experts:
      send: {mask: source(edge).T, score: sum, values: input}
      own: {mask: own, score: sum, values: input}
      local: {mask: own | patch_edges, score: sum, values: input}
      local.then: [linear, norm, relu, linear, norm, relu, dropout]
      pool: {mask: "inside(copy, cluster).T"}
      merge: {mask: member(copy), score: mean, values: input}
      read: {message: [norm, relu]}
    model.steps: {encode: null, pool: null, attend: null, read: null}
    model.steps.send: {use: [send], residual: initial, block: [mix, add, relu]}  # each layer is GINE in each patch
    model.steps.gine: {use: [own, local], norm: batch, block: [mix, linear]}
    model.steps.patch: {use: [pool], block: [mix]}
    model.steps.merge: {use: [merge, read], norm: batch, block: [mix]}
    model.steps.place: {stage: after, residual: initial, block: [add]}
    model.steps.transformer: {stage: after, repeat: 4}
    train: {epochs: 100, patience: 30, schedule: cosine}
    differs: [Patches are cut once, Nodes and patches share one map of features and encodings]
presets:  # from `python benchmarks/results.py tune`, but for zinc
  zinc:  # the authors' setting, with a cosine for their halving on a plateau
    model: {width: 128, heads: 8}
    train: {epochs: 2000, patience: null, batch_graphs: 128}
  cora:
    nodes.cluster.count: 32
    model: {dropout: 0.7, layers: 4, attention_dropout: 0.6}
    train: {lr: 0.00344, weight_decay: 0}
  citeseer:
    nodes.cluster.count: 256
    model: {dropout: 0.3, layers: 2, attention_dropout: 0.5}
    train: {lr: 0.000362, weight_decay: 5e-4}
  squirrel:
    nodes.cluster.count: 256
    model: {dropout: 0.1, layers: 2, attention_dropout: 0}
    train: {lr: 0.0267, weight_decay: 5e-5}
  chameleon:
    nodes.cluster.count: 32
    model: {dropout: 0, layers: 1, attention_dropout: 0.1}
    train: {lr: 0.000971, weight_decay: 5e-3}
differs: [Nodes read their patches back, One GCN encodes the whole graph, A token also holds its mean input features]
