name: GatedGCN+
about: Each edge has a state, which gates every channel of its message (Luo et al., 2025).
extends: gin_plus
model:
  experts:
    self: {values: linear}
    local:
      score: gate
      values: linear
      pair: [{plus: [linear]}]
      message: []
      update: [norm, relu, dropout, add]
  block: [mix, norm, relu, dropout, add, norm, {skip: [ffn]}, norm]
differs: []
