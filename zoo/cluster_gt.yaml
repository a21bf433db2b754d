name: Cluster-GT
about: Clusters attend to all nodes, adapted to nodes (Huang et al., 2024).
extends: graph_vit
nodes: {cluster: {halo: 0}}
encodings: {walk: null}
model: {experts: {cluster: {mask: M_c2, weight: null}}}
presets: null
differs: [Nodes read their cluster back, A dot softmax over M_c2 replaces the product of kernels and BB']
