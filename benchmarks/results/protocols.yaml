# What each baseline changes to follow its published figure: for `all` graphs, then for one. It starts from its
# authors' settings in published.yaml, or from its presets if those are its authors'. A `search` is run first.
gcn_star:
  all: {model.init: glorot}
  chameleon: {train.patience: null}
gat_star:
  all: {model.init: glorot}
sage_star:  # its authors' mean includes the node itself
  citeseer: {model.experts.local.mask: A, train: {epochs: 500, patience: null}}
  cora: {model.experts.local.mask: A}
cobformer:  # null-xyj/CoBFormer: its GCN ends with a convolution, and it drops most just before the classifier
  all:
    model.towers.gnn: &ends_with_a_convolution
      init: glorot
      input: []
      use: null
      steps: {hidden: {use: [local]}, last: {use: [local], stage: after, block: [mix]}}
    model.towers.gnn.layers: 1
    model.towers.transformer:
      input: [linear, relu, norm]
      steps: {within.dropout: 0.1, across.dropout: 0.1}
      head: [dropout]
    train.epochs: 300
    train.patience: null
sgformer:  # medium/run.sh of qitianwu/SGFormer, whose attention has no norm and no value map
  all:
    model.towers.gnn: *ends_with_a_convolution
    model.norm: none
    model.experts.global.values: input
    model.towers.attention.block: [mix, dropout]
    train.epochs: 500
    train.patience: 200
  cora: {model.layers: 3, model.towers.attention: {dropout: 0.2, weight_decay: 1e-3}}
  citeseer:
    model.layers: 3
    model.towers.gnn.share: 0.7
    model.towers.attention: {share: 0.3, dropout: 0.3}
    train.lr: 5e-3
    train.weight_decay: 1e-2
  squirrel: {model.layers: 7, model.dropout: 0.3, train.lr: 1e-3}
  chameleon: {model.layers: 1, model.dropout: 0.6, train.lr: 1e-3, train.weight_decay: 1e-3, train.epochs: 200}
# No single setting is published for the rest.
goat:
  all: {model.init: glorot}
  cora:
    model.norm: none
    search:
      model.dropout: [0.5, 0.6, 0.7]
      train.lr: [3e-3, 1e-2]
      train.weight_decay: [5e-4, 1e-2]
  citeseer: {model: {norm: layer, width: 256, dropout: 0.8}, train.weight_decay: 1e-2}
  squirrel:
    search:
      model.norm: [batch, none]
      model.dropout: [0.5, 0.7]
      model.layers: [1, 2]
      train.lr: [1e-3, 1e-2]
      train.weight_decay: [0, 5e-4]
  chameleon:  # edges in place of sampled hops, as the GOAT in LUOyk1999/tunedGNN has
    model.experts.local: {mask: A, terms: [], resample: false}
    model.layers: 2
    train.lr: 5e-3
exphormer:
  cora: &wide_and_long
    model: {experts.local.init: glorot, input: [linear], norm: layer, layers: 6, width: 256, dropout: 0.7}
    train: {optimizer: adam, lr: 5e-3, weight_decay: 1e-2, epochs: 400, patience: null}
  citeseer: *wide_and_long
graphgps:
  cora: &gps
    model.experts.local.init: glorot
    train.optimizer: adam
    train.patience: 30
    search:
      model.norm: [batch, layer]
      model.dropout: [0.6, 0.7]
      model.layers: [2, 3, 4]
      train.lr: [3e-3, 1e-2]
      train.weight_decay: [5e-4, 1e-2]
  citeseer: *gps
nagphormer:
  cora: &hops
    model.heads: 2
    train.patience: 20
    search:
      nodes.hop.count: [7, 10]
      model.dropout: [0.3, 0.5, 0.7]
      train.lr: [1e-3, 1e-2]
      train.weight_decay: [5e-4, 1e-2]
  citeseer: *hops
polynormer:  # polynormer_cora.sh of LUOyk1999/tunedGNN, which never turns the global layers on
  all:
    model.experts.global: null
    model.init: glorot
    model.input: [linear, dropout]
    model.heads: 1
    model.layers: 7
    model.width: 256
    model.dropout: 0.7
    train.lr: 5e-3
    train.weight_decay: 1e-2
    train.epochs: 500
    train.patience: null
