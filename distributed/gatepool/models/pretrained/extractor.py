"""Raw input to features as `extract` stores them. A run that was trained on those builds this again to predict."""

import base64
import zlib

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from gatepool.batch import Frames
from gatepool.errors import GatepoolError
from gatepool.models.pretrained.encoders import pretrained_encoder, starting_weights
from gatepool.schema import Extractor
from gatepool_kernels.frames.state import BYTE_STEP, BYTE_ZERO

_KEPT_SHARE = 0.9999
"""Of the training values. The rest are clipped to the ends of the bytes' range."""
_LEAST_VARIANCE = 1e-6
"""As a share of the greatest, so that whitening does not blow rounding noise up."""


class FrozenEncoder(nn.Module):
    def __init__(self, extractor: Extractor, device: torch.device, weights: dict[str, Tensor] | None = None) -> None:
        super().__init__()
        self.encoder, self._device = pretrained_encoder(extractor.source), device
        weights = weights or starting_weights(self.encoder)
        self.encoder.load_state_dict(weights)
        checksum = 0
        for value in sorted(zlib.crc32(weight.numpy().tobytes()) for weight in weights.values()):
            checksum = zlib.crc32(value.to_bytes(4), checksum)
        if extractor.checksum not in (None, checksum):
            raise GatepoolError(f"{self.encoder.origin.name} has other weights than when the features were extracted")
        self.to(device).eval()
        self.adopt(extractor.model_copy(update={"checksum": checksum}))

    def adopt(self, extractor: Extractor) -> None:
        self.extractor = extractor
        stored = load(base64.b64decode(extractor.projection)) if extractor.projection else {}
        self._projection = {name: tensor.to(self._device) for name, tensor in stored.items()}

    @torch.no_grad()
    def forward(self, raw: Frames) -> Frames:
        values, lengths, *_ = self.encoder(raw)
        with torch.autocast(self._device.type, enabled=False):
            values = _projected(values.float(), self._projection)
        if self.extractor.quantised:
            return Frames(((values - BYTE_ZERO) / BYTE_STEP).round().clamp(0, 255).byte(), lengths)
        return Frames(values.half(), lengths)


def fit_projection(vectors: Tensor, components: int | None, quantised: bool) -> str:
    """Centre, whiten if there are `components`, and for bytes scale all coordinates alike into their range."""
    projection = {"mean": vectors.mean(0)}
    if components:
        if components > min(len(vectors) - 1, vectors.shape[1]):
            raise GatepoolError(
                f"pca={components} is too many for {len(vectors):,} training vectors of width {vectors.shape[1]}"
            )
        variances, axes = torch.linalg.eigh(vectors.T.cov().double())
        variances, axes = variances.flip(0)[:components], axes.flip(1)[:, :components]
        projection["matrix"] = (axes / variances.clamp(min=_LEAST_VARIANCE * variances[0]).sqrt()).float().contiguous()
    if quantised:
        sizes = _projected(vectors, projection).abs().flatten()
        reach = sizes.kthvalue(max(1, round(_KEPT_SHARE * len(sizes)))).values
        projection["scale"] = -BYTE_ZERO / reach.clamp(min=1e-12)
    return base64.b64encode(save(projection)).decode()


def _projected(values: Tensor, projection: dict[str, Tensor]) -> Tensor:
    values = values - projection.get("mean", 0)
    return (values @ projection["matrix"] if "matrix" in projection else values) * projection.get("scale", 1)
