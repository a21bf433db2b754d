name: GCN*
about: GCN with tuned norms, residuals and dropout (Luo et al., 2024).
extends: gcn
model: {width: 512, layers: 3, input: [], norm: none, residual: none, block: [mix, add, norm, relu, dropout]}
train: {lr: 1e-3}
presets:  # the first four from `python benchmarks/results.py tune`, the others the authors'
  cora: {model.layers: 1, train.lr: 0.00273}
  citeseer: {model.layers: 2, train: {lr: 0.00313, weight_decay: 0}}
  chameleon: {model.layers: 7, train: {lr: 0.0174, weight_decay: 0}}
  squirrel:
    model: {layers: 4, width: 256, dropout: 0.7, norm: batch, residual: linear}
    train: {lr: 1e-2, epochs: 500, patience: 100}
  minesweeper:
    model: {layers: 12, width: 64, dropout: 0.2, norm: batch, residual: linear}
    train: {lr: 1e-2, weight_decay: 0, epochs: 2500, patience: 500}
  computers: {model.norm: layer, train: {weight_decay: 5e-5, epochs: 700, patience: 120}}
  photo:
    model: {layers: 6, width: 256, norm: layer, residual: linear}
    train: {weight_decay: 5e-5, epochs: 700, patience: 120}
differs: []
