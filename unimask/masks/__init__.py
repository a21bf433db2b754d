"""The mask algebra: node sets, expressions over them, and the symbolic masks that they stand for."""

from unimask.masks import sparsifiers
from unimask.masks.algebra import Algebra
from unimask.masks.attributed import UNLABELLED, AttributedGraph
from unimask.masks.builder import Builder
from unimask.masks.compiler import DEFINITIONS
from unimask.masks.copies import Copies
from unimask.masks.encodings import Encoding, MaskEncoding
from unimask.masks.functions import MaskArgument, MaskFunction, Scope, SetName
from unimask.masks.mask import Mask
from unimask.masks.nodesets import Column, Hops, KMeans, Label, Learned, Metis, NodeSet, Pairs, Rings, WholeGraph
from unimask.masks.pairs import MOST_PAIRS
from unimask.masks.sparse import TooLarge
from unimask.masks.tiles import REAL, Groups, Tile
from unimask.masks.topology import Topology

__all__ = [
    "DEFINITIONS",
    "MOST_PAIRS",
    "REAL",
    "UNLABELLED",
    "Algebra",
    "AttributedGraph",
    "Builder",
    "Column",
    "Copies",
    "Encoding",
    "Groups",
    "Hops",
    "KMeans",
    "Label",
    "Learned",
    "Mask",
    "MaskArgument",
    "MaskEncoding",
    "MaskFunction",
    "Metis",
    "NodeSet",
    "Pairs",
    "Rings",
    "Scope",
    "SetName",
    "Tile",
    "TooLarge",
    "Topology",
    "WholeGraph",
    "sparsifiers",
]
