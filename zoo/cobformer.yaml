name: CoBFormer
about: A GCN and a two-level cluster transformer that teach each other (Xing et al., 2024).
nodes: {cluster: {by: metis, count: 112}}
model:
  width: 64
  heads: 4
  layers: 1
  dropout: 0.5
  norm: layer
  residual: identity
  experts:
    local: {mask: A, score: degree}
    cluster: M_c3
    global: M_c1
    pool: {mask: member(cluster).T, score: mean, values: input}
    self: {mask: I, score: mean}
    read: {mask: member(cluster), score: mean}
  towers:
    gnn: {use: [local], layers: 2, input: [], block: [mix, relu, dropout], weight_decay: 1e-3}
    transformer:
      input: [linear, relu, norm, dropout]
      block: [mix, linear, dropout, add, {skip: [norm, ffn]}]
      steps:
        within: {}
        pool: {use: [pool], block: [mix, norm]}
        across: {use: [global]}
        merge: {use: [self, read], router: sum, block: [mix, relu, add]}
train: {lr: 0.01, weight_decay: 5e-5, losses: {output: 0, towers: 0.7, agree: {weight: 0.3, tau: 0.3}}}
presets:  # from `python benchmarks/results.py tune`
  citeseer:
    nodes.cluster.count: 288
    model: {dropout: 0.1, heads: 1, towers.gnn.weight_decay: 1e-2}
    train: {lr: 0.0267, losses: {towers: 0.8, agree: {weight: 0.2, tau: 0.7}}}
  squirrel:
    nodes.cluster.count: 224
    model: {dropout: 0.1}
    train: {lr: 0.0267}
  chameleon:
    nodes.cluster.count: 224
    model: {dropout: 0.1}
    train: {lr: 0.0267}
differs: [Predicts from the mean of the two towers, A linear classifier follows the last convolution]
