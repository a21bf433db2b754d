name: GatedGCN+
about: Each edge has a state, which gates every channel of its message (Luo et al., 2025).
extends: gin_plus
model:
  experts:
    local:
      score: gate
      values: linear
      pair: [{plus: [linear]}]
      message: []
      update: [norm, relu, dropout, add]
  block: [mix, {plus: [linear]}, norm, relu, dropout, add, norm, {skip: [ffn]}, norm]
differs: []
presets:
  zinc:  # the authors' setting
    categories.width: 42
    encodings.walk.encoder: [norm, linear(0.4)]
    model: {width: 70, layers: 9}
