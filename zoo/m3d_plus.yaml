name: M3D+
about: Neighbours, coarse clusters and look-alikes under a bi-level router, chosen by mask search (ours).
nodes:
  cluster: {by: metis, count: 16}
model:
  width: 64
  heads: 2
  layers: 3
  dropout: 0.5
  attention_dropout: 0.3
  input: [dropout, linear, relu, dropout]
  experts:
    local: {mask: A, score: degree, attention_dropout: 0}
    cluster: M_c4
    global: {mask: knn(10), score: mean, attention_dropout: 0}
  router: bilevel
  readout: sum
train: {epochs: 300, patience: 30, lr: 5e-3, weight_decay: 5e-4, average: 10}
presets:
  cora:
    model: {dropout: 0.7, norm: none}
  citeseer:
    model: {dropout: 0.7, norm: none, residual: none}
  computers:
    model: {dropout: 0.4, label_input: 0.5}
    train: {lr: 1e-2, weight_decay: 5e-5, patience: 60}
  photo:
    model: {width: 128, heads: 4, dropout: 0.3, label_input: 0.5}
    model.experts.local: {score: additive, attention_dropout: 0.3}
    train: {weight_decay: 5e-5, patience: 60}
  squirrel:
    model: {layers: 5, width: 128, dropout: 0.7}
    train: {lr: 2e-3}
  chameleon:
    model: {layers: 5, width: 128, dropout: 0.7}
    train: {lr: 2e-3}
  minesweeper:
    model: {layers: 8, width: 32, dropout: 0, attention_dropout: 0, label_input: 0.7}
    train: {lr: 1e-2, weight_decay: 0, epochs: 600, patience: 100}
differs: []
