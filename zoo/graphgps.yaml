name: GraphGPS
about: A GCN beside full attention in each layer, with Laplacian encodings (Rampášek et al., 2022).
extends: transformer
encodings: {laplacian: {count: 8, flip: false}}
model:
  layers: 4
  dropout: 0.5
  norm: batch
  input: [dropout, linear]
  experts:
    local: {mask: A, score: degree, then: [dropout, add, norm]}
    global: {then: [linear, dropout, add, norm]}
  router: sum
  block: [mix, {skip: [ffn]}, norm]
  head: []
train: {optimizer: adamw, lr: 3e-3}
tasks:
  graph:
    nodes: {edge: {by: pairs, of: A - I}}
    encodings:
      laplacian: null
      walk: {count: 20, over: A - I, encoder: [norm, linear(0.4375)]}
    model:
      dropout: 0
      input: [linear]
      experts:
        local:
          mask: A - I
          score: sum
          values: input
          state: edge
          message: [{plus: []}, relu]
          then: [add, linear, relu, linear, dropout, add, norm]
        global: {attention_dropout: 0.5}
      pool: sum
      head: [linear(0.5), relu, linear(0.25), relu]
    train: {lr: 1e-3, weight_decay: 1e-5, clip: 1, epochs: 100, patience: 30, warmup: 5, schedule: cosine}
    differs: []
differs: [The encodings are appended to the features and have no encoder of their own, Their signs are not flipped]
presets:
  zinc:  # the authors' setting
    categories.width: 36
    model: {layers: 10, input: []}
    train: {epochs: 2000, patience: null, warmup: 50}
