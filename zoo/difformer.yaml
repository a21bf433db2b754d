name: DIFFormer
about: Diffusion between all nodes by 1 + q.k on unit vectors, beside a GCN (Wu et al., 2023).
extends: gcn
model:
  heads: 1
  norm: layer
  residual: identity
  input: [linear, norm, relu, dropout]
  experts:
    global: {mask: M_g1, score: {by: kernel, map: cosine, offset: 1}}
  router: sum
  block: [mix, scale(0.5), add(0.5), norm, dropout]
differs: [The simple variant, The GCN has values of its own]
