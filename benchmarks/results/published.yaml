# Figures and settings from elsewhere. None of them was measured here.

# Test scores in percent. M3Dphormer's are from summaries of its paper, the starred rows from the README of
# LUOyk1999/tunedGNN, and the rest from comparison tables in other papers.
m3dphormer: {cora: 88.48, citeseer: 77.53, pubmed: 89.96, computers: 92.09, photo: 95.91, squirrel: 44.34,
             chameleon: 47.09, minesweeper: 98.27, ogbn-arxiv: 73.54}
ablations:
  squirrel: {no_local: 39.61, no_cluster: 42.48, no_global: 41.58, mean_router: 42.05, one_gate: 42.41}
  chameleon: {no_local: 42.60, no_cluster: 44.93, no_global: 45.47, mean_router: 43.95, one_gate: 44.39}
baselines:  # Cora and Citeseer with 20 labels per class
  gcn_star: {cora: 85.10, citeseer: 73.14, squirrel: 45.01, chameleon: 46.29, computers: 93.99, photo: 96.10,
             minesweeper: 97.86}
  gat_star: {cora: 84.46, citeseer: 72.22, squirrel: 41.73, chameleon: 44.13}
  sage_star: {cora: 83.88, citeseer: 72.26, squirrel: 40.78, chameleon: 44.81}
  cobformer: {cora: 85.28, citeseer: 74.52}
  goat: {cora: 83.18, citeseer: 71.99, squirrel: 41.1, chameleon: 43.3}
  exphormer: {cora: 82.77, citeseer: 71.63}
  nagphormer: {cora: 82.12, citeseer: 71.47, squirrel: 39.7, chameleon: 40.3}
  sgformer: {cora: 84.50, citeseer: 72.60, squirrel: 41.8, chameleon: 44.9}
  polynormer: {cora: 83.25, citeseer: 72.31}
  graphgps: {cora: 82.84, citeseer: 72.73, chameleon: 36.2}
  gprgnn: {cora: 83.17, citeseer: 71.86}

# M3Dphormer under our protocol in a separate, unfused implementation on an H100, and the settings that it tried.
unfused: {cora: 88.3, citeseer: 76.2, computers: 92.2, photo: 96.2, squirrel: 43.0, chameleon: 44.3, minesweeper: 97.6}
unfused_trials: {cora: 1, citeseer: 106, computers: 16, photo: 26, squirrel: 62, chameleon: 79, minesweeper: 5}

# The authors' settings, as changes to a zoo file without its presets. Tuning starts from them.
settings:
  gcn_star:
    cora: {model.dropout: 0.7}
    citeseer: {model.layers: 2, train.weight_decay: 1e-2}
    squirrel:
      model: {layers: 4, width: 256, dropout: 0.7, norm: batch, residual: linear}
      train: {lr: 1e-2, epochs: 500, patience: 100}
    chameleon: {model: {layers: 5, dropout: 0.2}, train: {lr: 5e-3, weight_decay: 1e-3}}
  cobformer:
    citeseer:
      nodes.cluster.count: 144
      model: {heads: 1, towers.gnn.weight_decay: 1e-2}
      train: {lr: 0.005, losses: {towers: 0.8, agree: {weight: 0.2, tau: 0.7}}}
