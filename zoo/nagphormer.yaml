name: NAGphormer
about: A transformer among each node's own hop tokens (Chen et al., 2023).
extends: transformer
nodes: {hop: {by: hops, count: 3}}
masks: {own: I | member(hop)}
encodings: {laplacian: {count: 8, flip: false}}
model:
  heads: 8
  layers: 1
  block: [norm, mix, linear, dropout, add, {skip: [norm, linear(2), gelu, dropout, linear, dropout]}]
  experts: {global: null, local: own.T @ own, read: {mask: member(hop), score: additive, values: input}}
  steps: {attend: {}, read: {stage: after, use: [read], block: [mix, add]}}
differs: [Full batch, The readout scores hops per head through a LeakyReLU]
