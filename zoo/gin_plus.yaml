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
    local: {mask: A - I, score: sum, values: input, state: edge, message: [{plus: []}, relu]}
  block: [mix, add, linear, relu, linear, relu, dropout, add, norm, {skip: [ffn]}, norm]
train: {optimizer: adamw, lr: 3e-3}
tasks:
  graph:
    model: {layers: 5, dropout: 0.1, pool: sum, head: [linear(0.5), relu, linear(0.25), relu]}
    train: {lr: 1e-3, weight_decay: 1e-5, clip: 1, epochs: 100, patience: 30, warmup: 5, schedule: cosine}
differs: []
presets:
  zinc:  # the authors' setting
    categories.width: 52
    model: {width: 80, layers: 12, dropout: 0, input: []}
    train: {epochs: 2000, patience: null, warmup: 50}
