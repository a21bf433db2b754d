name: GRIT
about: Attention between all nodes, with a state for each pair that starts from random walks (Ma et al., 2023).
nodes:
  pair: {by: pairs, of: M_g1, walks: 20}
encodings: {walk: {count: 20, over: A - I}}
model:
  width: 32
  heads: 4
  layers: 2
  dropout: 0.2
  norm: batch
  residual: identity
  input: [linear, dropout]
  experts:
    global:
      mask: M_g1
      state: pair
      score: {by: pair, clamp: 5}
      attention_dropout: 0.2
      pair: [{times: [linear]}, signed_sqrt, {plus: [linear]}, relu]
      message: [{plus: [linear]}]
      update: [dropout, linear, add, norm]
  block: [mix, dropout, degree_gain, linear, add, norm, {skip: [ffn]}, norm]
train: {optimizer: adamw, lr: 3e-3}
tasks:
  graph:
    model: {width: 64, heads: 8, layers: 4, dropout: 0, pool: sum, head: [linear(0.5), relu, linear(0.25), relu]}
    train: {lr: 1e-3, weight_decay: 1e-5, clip: 1, epochs: 100, patience: 30, warmup: 5, schedule: cosine}
differs: [The map from a pair to its message mixes the heads]
presets:
  zinc:  # the authors' setting
    model.layers: 10
    train: {epochs: 2000, patience: null, warmup: 50}
