name: GIN+
about: GIN with edge features, norms, residuals, feed-forward blocks and walk encodings (Luo et al., 2025).
nodes:
  edge: {by: pairs, of: A - I}
encodings:
  walk: {count: 20, over: A - I, encoder: [norm, linear(0.35)]}
model:
  width: 64
  layers: 3
  dropout: 0.3
  norm: batch
  residual: identity
  input: [linear, dropout]
  experts:
    self: {mask: I, score: sum, values: input}
    local: {mask: A - I, score: sum, values: input, state: edge, message: [{plus: []}, relu]}
  router: sum
  block: [mix, linear, relu, linear, relu, dropout, add, norm, {skip: [ffn]}, norm]
train: {optimizer: adamw, lr: 3e-3}
differs: []
