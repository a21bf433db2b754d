name: SAN
about: One softmax over edges and non-edges, each with its own maps, and encoded eigenvectors (Kreuzer et al., 2021).
extends: transformer
encodings:
  laplacian: {count: 8, encoder: [linear(0.25), relu, linear(0.25)]}
model:
  norm: batch
  experts:
    global:
      mask: {edge: A - I, other: M_g1 - I}
      score: {by: dot, clamp: 5}
      terms: [kind_maps, edge_scale, kind_scale, {by: kind_weights, of: [1, 0.01]}]
  block: [mix, dropout, linear, add, norm, {skip: [ffn]}, norm]
  head: []
differs: [An MLP encodes the eigenvectors and does not see their eigenvalues]
