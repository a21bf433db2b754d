# The search that chose the parts of zoo/m3d_plus.yaml. It starts from a small M3Dphormer with dropout on the features.
name: masks
nodes:
  cluster: {by: metis, count: 128}
  coarse: {by: metis, count: 16}
  label: {by: label}
model:
  width: 64
  heads: 2
  layers: 3
  dropout: 0.7
  attention_dropout: 0.3
  input: [dropout, linear, relu, dropout]
  experts:
    local: {mask: A, score: degree, attention_dropout: 0}
  readout: sum
train: {patience: 25, lr: 5e-3, weight_decay: 5e-4, loss_on: [real, label]}
search:
  model.experts.ring: [null, {mask: "sample(A^2 - A, 20)", score: mean, attention_dropout: 0}]
  model.experts.similar: [null, {mask: knn(10), score: mean, attention_dropout: 0}]
  model.experts.cluster: [null, M_c4]
  model.experts.coarse: [null, M_c4(coarse)]
  model.experts.global: [null, M_g3]
  model.residual: [identity, linear]
  encodings.degree: [null, {count: 10}]
  encodings.walk: [null, {count: 8}]
  train.average: [null, 10]
