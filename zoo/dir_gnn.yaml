name: Dir-GNN
about: Separate maps for the edges that come in and those that go out (Rossi et al., 2023).
extends: gcn
model:
  score: mean
  experts:
    local: null
    in: {mask: E, then: [scale(0.5)]}
    out: {mask: E.T, then: [scale(0.5)]}
  router: sum
  block: [mix, add, relu, dropout]
differs: [The GraphSAGE variant, A linear classifier follows the last convolution]
