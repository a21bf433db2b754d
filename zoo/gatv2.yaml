name: GATv2
about: Attention over neighbours whose ranking depends on the reader (Brody et al., 2022).
extends: gat
model:
  experts:
    local:
      score: pair
      pair: [{plus: [linear]}, leaky_relu(0.2)]
differs: [A self-loop has zeros as its edge features, A linear classifier follows the last convolution]
