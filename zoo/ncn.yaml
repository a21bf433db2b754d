name: NCN
about: A candidate link reads its two ends and the sum of their common neighbours (Wang, Yang and Zhang, 2024).
model:
  width: 256
  layers: 2
  norm: layer
  residual: initial
  dropout: 0.1
  input: [dropout(0.5), linear]
  experts: {local: {mask: A, score: degree, values: input}}
  block: [mix, add]
  link:
    ends: [linear, norm, relu, dropout]
    experts:
      common:
        mask: A - I
        score: sum
        pre: [{skip: [linear, norm, relu, dropout]}]
        then: [linear, relu, dropout, linear]
    head: [linear, norm, relu, dropout]
train: {lr: 0.001, average: 20, patience: 30}
differs:
- Two propagation layers, each adding the first state, and then a linear map
- The weights are a moving average
- For nodes and graphs it is the encoder alone
