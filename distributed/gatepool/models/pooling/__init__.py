"""Each modality's frames to one vector, and the vectors joined. An absent modality gives zeros."""

from gatepool.models.pooling.base import Pooling
from gatepool.models.pooling.next_vlad import NeXtVLAD
from gatepool.models.pooling.plain import Max, Mean
from gatepool.models.pooling.recurrent import GRU, LSTM
from gatepool.models.pooling.vlad import NetFV, NetRVLAD, NetVLAD
from gatepool.models.pooling.words import GatedDBoF, SoftDBoW

POOLINGS: dict[str, type[Pooling]] = {
    "netvlad": NetVLAD,
    "netrvlad": NetRVLAD,
    "netfv": NetFV,
    "nextvlad": NeXtVLAD,
    "soft-dbow": SoftDBoW,
    "gated-dbof": GatedDBoF,
    "gru": GRU,
    "lstm": LSTM,
    "mean": Mean,
    "max": Max,
}
