name: SAGE*
about: GraphSAGE with tuned norms, residuals and dropout (Luo et al., 2024).
extends: gcn_star
model: {router: sum, experts: {local: {mask: A - I, score: mean}, self: {mask: I, score: mean}}}
presets:  # the authors' settings
  cora: {model: {layers: 3, width: 256, dropout: 0.7}, train: {lr: 1e-3, weight_decay: 5e-4}}
  citeseer: {model: {layers: 3, dropout: 0.4}, train: {lr: 1e-3, weight_decay: 1e-2}}
  squirrel: {model.layers: 3}
  chameleon:
    model: {layers: 4, width: 256, dropout: 0.7, norm: batch, residual: linear}
    train: {lr: 1e-2, weight_decay: 1e-3}
differs: ["Uses the settings of GCN* on Computers, Photo and Minesweeper"]
