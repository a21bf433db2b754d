name: PNA
about: Four statistics of the neighbours, each at three scales of the degree (Corso et al., 2020).
model:
  width: 64
  layers: 2
  dropout: 0.3
  norm: batch
  residual: identity
  input: [linear, dropout]
  experts:
    self: {mask: I, score: sum, values: input}
    local:
      mask: A - I
      score: {by: statistics, of: [mean, min, max, std]}
      message: [{plus: [linear]}]
      then: [degree_scalers]
  router: concat
  block: [mix, linear, norm, relu, dropout, add]
train: {lr: 3e-3, weight_decay: 5e-4}
differs: [One tower, The linear map absorbs the mean log degree]
