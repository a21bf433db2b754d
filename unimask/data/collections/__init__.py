"""Collections of graphs. Each becomes one `Graph`, their disjoint union, with `sizes`.

Every source fills a `Union`, and `assemble` checks it and gives it its categories, labels and splits.
"""
