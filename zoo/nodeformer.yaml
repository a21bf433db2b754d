name: NodeFormer
about: A softmax over all nodes in linear time, by random features, beside the neighbours (Wu et al., 2022).
extends: gcn
model:
  heads: 4
  norm: layer
  residual: identity
  input: [linear, norm, elu, dropout]
  experts:
    global: {mask: M_g1, score: {by: kernel, map: random, random_features: 32}}
  router: sum
  block: [mix, linear, add, norm, elu, dropout]
differs: [No Gumbel noise and no edge loss, The neighbours have values of their own, The random features are drawn once]
