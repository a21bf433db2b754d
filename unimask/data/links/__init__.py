"""Graphs whose links are predicted.

`sources` is the way in. `arrays` and `tables` each read an ordinary graph and what is known of its edges, and `build`
makes a `LinkGraph` of those.
"""

from unimask.data.links.graph import LinkGraph

__all__ = ["LinkGraph"]
