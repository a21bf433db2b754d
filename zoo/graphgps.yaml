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
differs: [Encodings are appended to the features and have no encoder of their own, Their signs are not flipped on one graph]
