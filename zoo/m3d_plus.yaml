name: M3D+
about: Routed experts, PageRank steps and a profile of each node's size, as three towers that vote (ours).
nodes:
  cluster: {by: metis, count: 16}
encodings: {degree: {count: 10}, mass: {count: 10}}
model:
  width: 64
  heads: 2
  layers: 3
  dropout: 0.5
  attention_dropout: 0.3
  reads: features
  input: [dropout, linear, relu, dropout]
  experts:
    local: {mask: A, score: degree, attention_dropout: 0}
    cluster: M_c4
    global: {mask: knn(10), score: mean, attention_dropout: 0}
    walk: {mask: A, score: degree, values: input, attention_dropout: 0}
  router: bilevel
  readout: sum
  towers:
    routed: {}
    spread: {share: 0.5, use: [walk], layers: 8, block: [mix], readout: {by: weights, teleport: 0.15}}
    profile:
      share: 0.25
      reads: encodings
      use: [walk]
      layers: 1
      input: [linear, relu]
      block: [mix, linear, relu, add]
      residual: linear
      readout: last
train: {epochs: 300, patience: 40, lr: 5e-3, weight_decay: 5e-4, average: 10, losses: {output: 0, towers: 1}}
presets:
  cora:
    model: {dropout: 0.7, norm: none, residual: none, towers.spread.share: 1}
  citeseer:
    model: {layers: 2, dropout: 0.7, norm: none, residual: none}
    model.towers.spread: {share: 1, layers: 6, weight_decay: 1e-2}
  computers:
    model: {width: 128, dropout: 0.4, label_input: 0.5}
    model.towers.spread: {layers: 4, readout.teleport: 0.3}
    train: {lr: 1e-2, weight_decay: 5e-5, patience: 60}
  photo:
    model: {width: 128, heads: 4, dropout: 0.3, label_input: 0.5}
    model.experts.local: {score: additive, attention_dropout: 0.3}
    model.towers: {spread: {share: 1, layers: 4, readout.teleport: 0.5}, profile.share: 0.1}
    train: {weight_decay: 5e-5, patience: 60}
  squirrel:
    model: {dropout: 0.7, towers: {spread.share: 0.2, profile.share: 5}}
    train.patience: 30
  chameleon:
    model: {dropout: 0.7, towers: {spread.share: 0.2, profile.share: 5}}
    train.patience: 30
  minesweeper:
    model: {layers: 8, width: 32, dropout: 0, attention_dropout: 0, label_input: 0.7}
    model.towers: {spread.share: 0.1, profile.share: 0.1}
    train: {lr: 1e-2, weight_decay: 0, epochs: 600, patience: 100, losses: {output: 1, towers: 0}}
differs: []
