name: GAT*
about: GAT with tuned norms, residuals and dropout (Luo et al., 2024).
extends: gcn_star
model: {heads: 1, experts: {local: {score: additive, values: keys}}}
presets:  # the authors' settings
  cora: {model: {layers: 3, dropout: 0.2, residual: linear}, train: {lr: 1e-3, weight_decay: 5e-4}}
  citeseer: {model: {layers: 3, width: 256, dropout: 0.5, residual: linear}, train: {lr: 1e-3, weight_decay: 1e-2}}
  chameleon:
    model: {layers: 2, width: 256, dropout: 0.7, norm: batch, residual: linear}
    train: {lr: 1e-2, weight_decay: 1e-3}
differs: ["Uses the settings of GCN* on Squirrel, Computers, Photo and Minesweeper", The bias comes before the scores]
