name: H2GCN
about: One-hop and two-hop neighbours kept apart, with all layers side by side (Zhu et al., 2020).
extends: gcn
model:
  input: [linear, relu]
  score: degree
  values: input
  experts: {local: {mask: A - I}, ring: A^2 - A}
  router: concat
  block: [mix]
  readout: concat
  head: [dropout]
differs: []
