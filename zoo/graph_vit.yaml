name: Graph ViT
about: A transformer over overlapping patches, adapted to nodes (He et al., 2023).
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
presets:  # from `python benchmarks/results.py tune`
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
