name: APPNP
about: An MLP, then personalised PageRank (Gasteiger et al., 2019).
extends: gcn
model:
  layers: 10
  input: [dropout, linear, relu, dropout]
  experts: {local: {values: input}}
  residual: initial
  block: [mix, scale(0.9), add(0.1)]
differs: [The last linear map of the MLP follows the propagation]
