"""The models. Each is built as `Model(schema, config)` and maps named `Frames` inputs to its output."""

from torch import nn

from gatepool.models.captioning.attending import ShowAttendTell
from gatepool.models.captioning.attention_on_attention import AoANet
from gatepool.models.captioning.factor_graph import FactorGraph
from gatepool.models.captioning.pooled import PooledLSTM
from gatepool.models.fusion.comprehensive import ComprehensiveFusion
from gatepool.models.fusion.low_rank import LowRankFusion
from gatepool.models.fusion.plain import EarlyFusion, LateFusion
from gatepool.models.fusion.trusted import TrustedFusion
from gatepool.models.gated_pooling import GatedPooling
from gatepool.models.pooling_mixture import PoolingMixture
from gatepool.models.retrieval.matchers import IMRAM, SAF, SCAN, SGR, SGRAF, VSEPlusPlus
from gatepool.models.sets.models import DeepSets, FlatTransformer, HierarchicalTransformer
from gatepool.models.transfer.models import JAN, HiGAN
from gatepool.models.vilbert.model import ViLBERT

MODELS: dict[str, type[nn.Module]] = {
    "gated-pooling": GatedPooling,
    "pooling-mixture": PoolingMixture,
    "deep-sets": DeepSets,
    "hierarchical-transformer": HierarchicalTransformer,
    "flat-transformer": FlatTransformer,
    "early-fusion": EarlyFusion,
    "late-fusion": LateFusion,
    "lmf": LowRankFusion,
    "tmc": TrustedFusion,
    "cmml": ComprehensiveFusion,
    "vsepp": VSEPlusPlus,
    "scan": SCAN,
    "imram": IMRAM,
    "sgr": SGR,
    "saf": SAF,
    "sgraf": SGRAF,
    "vilbert": ViLBERT,
    "pooled-lstm": PooledLSTM,
    "show-attend-tell": ShowAttendTell,
    "aoanet": AoANet,
    "fgm": FactorGraph,
    "jan": JAN,
    "higan": HiGAN,
}
