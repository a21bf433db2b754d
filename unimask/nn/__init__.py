"""The network: towers of steps of experts, built from sizes alone. It knows no data set, split or task."""

from unimask.engine.operands import Activation
from unimask.nn.architecture import Architecture
from unimask.nn.backbone import Backbone
from unimask.nn.biases import Bias
from unimask.nn.chaining import Operation
from unimask.nn.cut import Cut
from unimask.nn.layer import MaskAttention
from unimask.nn.pair_biases import PairBias
from unimask.nn.pair_scores import PairScore
from unimask.nn.readouts import Readout
from unimask.nn.routers import Router
from unimask.nn.scoring import Score, Scored
from unimask.nn.structure import Structure

__all__ = [
    "Activation",
    "Architecture",
    "Backbone",
    "Bias",
    "Cut",
    "MaskAttention",
    "Operation",
    "PairBias",
    "PairScore",
    "Readout",
    "Router",
    "Score",
    "Scored",
    "Structure",
]
