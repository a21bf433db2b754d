# GCN* on a larger budget, over the choices that its authors tune.
extends: gcn_star
presets: null
model.init: glorot
search:
  model.width: [64, 256]
  model.layers: {low: 1, high: 6}
  model.dropout: {low: 0.2, high: 0.8, step: 0.1}
  model.norm: [none, layer, batch]
  model.residual: [none, linear]
  train.lr: {low: 1e-3, high: 2e-2, log: true}
  train.weight_decay: [0, 5e-4, 2e-3, 1e-2]
