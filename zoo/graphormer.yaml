name: Graphormer
about: Attention between all nodes, biased by their distance and by the edges between them (Ying et al., 2021).
extends: transformer
nodes: {hub: {by: learned, count: 1}}
encodings: {degree: {count: 10}}
model:
  heads: 8
  attention_dropout: 0.1
  experts:
    global:
      mask: M_g1 | M_g2 | I(hub)
      terms: [{by: distance, longest: 16}, {by: path, longest: 4}]
  block: [norm, mix, linear, dropout, add, {skip: [norm, linear, gelu, dropout, linear, dropout]}]
differs: [The degree enters on a log scale and not as a table, A path's first four edges count]
