name: Exphormer
about: Edges, an expander and a hub under one softmax, in the GraphGPS layer (Shirzad et al., 2023).
extends: graphgps
nodes: {hub: {by: learned, count: 1}}
model:
  heads: 2
  layers: 4
  dropout: 0.4
  experts:
    global:
      mask: {graph: A - I, expander: expander(6), hub: M_g2}
      score: {by: dot, clamp: 5}
      terms: [kind_scale]
      then: [dropout, add, norm]
train: {lr: 1e-3}
tasks:
  graph:
    encodings:
      walk: null
      laplacian: {count: 8, flip: true, encoder: [linear(0.25), relu, linear(0.25)]}
    model:
      heads: 4
      dropout: 0.1
      experts:
        local:  # GatedGCN
          score: gate
          values: linear
          pair: [{plus: [linear]}]
          message: []
          update: [norm, relu, dropout, add]
          then: [{plus: [linear]}, norm, relu, dropout, add, norm]
        global: {terms: [kind_scale, edge_scale], attention_dropout: 0.1}
      pool: mean
    differs: [A pair of two kinds counts once, The encoder of eigenvectors does not see their eigenvalues]
presets:  # from `python benchmarks/results.py tune`
  zinc: null  # GraphGPS's does not hold
  cora:
    model: {dropout: 0.6, layers: 3, attention_dropout: 0}
    train: {lr: 0.00121, weight_decay: 5e-5}
  citeseer:
    model: {dropout: 0.6, layers: 3, attention_dropout: 0}
    train: {lr: 0.00121, weight_decay: 5e-5}
  squirrel:
    model: {dropout: 0.8, layers: 2, attention_dropout: 0}
    train: {lr: 0.025, weight_decay: 5e-5}
  chameleon:
    model: {dropout: 0.8, layers: 2, attention_dropout: 0}
    train: {lr: 0.025, weight_decay: 5e-5}
differs: [Has a hub, A pair of two kinds counts once, Encodings as in graphgps]
