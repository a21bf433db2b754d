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
differs: [The map from a pair to its message mixes the heads]
