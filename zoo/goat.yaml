name: GOAT
about: Sampled hops beside attention to a running k-means codebook (Kong et al., 2023).
nodes: {centroid: {by: kmeans, count: 256}}
masks:
  hop1: sample(A - I, 20)
  hop2: sample(hop1 @ sample(A - I, 10), 40)
  hop3: sample(hop2 @ sample(A - I, 5), 40)
model:
  width: 128
  heads: 4
  layers: 1
  dropout: 0.5
  norm: batch
  input: [linear, norm, relu, dropout, linear]
  experts:
    local:
      mask: {self: I, one: hop1, two: hop2, three: hop3}
      terms: [kind_bias, kind_balance]
      resample: true
    global: {mask: "all(real, centroid)", terms: [key_size]}
  router: concat
  block: [mix, norm, linear, relu, dropout, linear, relu, dropout]
train: {lr: 1e-3}
presets:  # from `python benchmarks/results.py tune`
  cora:
    model: {dropout: 0.6, layers: 1, attention_dropout: 0}
    train: {lr: 0.00121, weight_decay: 5e-5}
  citeseer:
    model: {dropout: 0.6, layers: 1, attention_dropout: 0}
    train: {lr: 0.00121, weight_decay: 5e-5}
  squirrel:
    model: {dropout: 0.8, layers: 1, attention_dropout: 0}
    train: {lr: 0.025, weight_decay: 5e-5}
  chameleon:
    model: {dropout: 0.5, layers: 2, attention_dropout: 0.6}
    train: {lr: 0.00313, weight_decay: 0}
  ogbn-arxiv: {nodes.centroid.count: 4096}
differs: [Full batch, "At most 40 neighbours at hops 2 and 3, and one fixed draw in evaluation", "No node2vec: centroids cluster the hidden states"]
