"""Finds a model by its Hugging Face name or folder. Its weights must be safetensors, and none of its code is run."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from gatepool.errors import GatepoolError, some
from gatepool.schema import SAMPLE_RATE, Kind, Modality, Pretrained

_TAKES = {"pixel_values": "pictures", "input_features": "sound", "input_values": "sound", "input_ids": "text"}
_TOWERS = {"pictures": "vision_model", "text": "text_model"}
# These draw from outside torch's seed, or would let ranks run different layers.
_REPEATABLE = {"layerdrop": 0.0, "encoder_layerdrop": 0.0, "apply_spec_augment": False, "mask_time_prob": 0.0}


def with_pretrained(modality: Modality, name: str, picture_size: int | None) -> Modality:
    """`modality` with all that building the encoder and feeding it needs, so that a run never asks for it again."""
    if modality.kind == "features":
        raise GatepoolError(f"{name} encodes raw pictures, sound or text, but it was named for stored features")
    folder = Path(name).expanduser()
    name = str(folder.absolute()) if folder.is_dir() else name
    with _transformers(name) as transformers:
        # The cache keeps a model's files in a folder named for their commit.
        revision = None if folder.is_dir() else Path(transformers.utils.cached_file(name, "config.json")).parent.name
        config = transformers.AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
        found = Pretrained(name=name, revision=revision, config=json.loads(config.to_json_string(use_diff=False)))
        with torch.device("meta"):
            config = unloaded(found, modality.kind).config

        if modality.kind == "text":
            tokeniser = transformers.AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
            if len(tokeniser) <= len(tokeniser.all_special_ids):  # The library makes one up, which knows no word.
                raise GatepoolError(f"{name} has no tokeniser: save that there too")
            found.preprocessor = {"mask": tokeniser.mask_token_id, "special": sorted(tokeniser.all_special_ids)}
            # RoBERTa's first two positions are not for tokens.
            size = min(tokeniser.model_max_length, getattr(config, "max_position_embeddings", 514) - 2)
            facts = {"tokeniser": tokeniser.backend_tokenizer.to_str(), "width": config.vocab_size, "size": size}
        else:
            reader = transformers.FeatureExtractionMixin.get_feature_extractor_dict
            if modality.kind == "pictures":
                reader = transformers.ImageProcessingMixin.get_image_processor_dict
            found.preprocessor, _ = reader(name, revision=revision)
            found.preprocessor.pop("mel_filters", None)
            if found.preprocessor.get("sampling_rate", SAMPLE_RATE) != SAMPLE_RATE:
                raise GatepoolError(f"{name} does not take sound at {SAMPLE_RATE:,} Hz")
            facts = {"size": picture_size or _side(found.preprocessor)} if modality.kind == "pictures" else {}
    return modality.model_copy(update={"pretrained": found, **facts})


def unloaded(pretrained: Pretrained, kind: Kind) -> Any:
    """The encoder, with weights that are yet to be replaced."""
    with _transformers(pretrained.name) as transformers:
        model = transformers.AutoModel.from_config(_config(transformers, pretrained), dtype=torch.float32)
    return _encoder_of(model, pretrained.name, kind)


def published_weights(pretrained: Pretrained, kind: Kind) -> dict[str, Tensor]:
    with _transformers(pretrained.name) as transformers:
        model, report = transformers.AutoModel.from_pretrained(
            pretrained.name,
            revision=pretrained.revision,
            config=_config(transformers, pretrained),
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    encoder = _encoder_of(model, pretrained.name, kind)
    used = {id(weight) for weight in encoder.parameters()}
    if missing := [
        name for name, each in model.named_parameters() if name in report["missing_keys"] and id(each) in used
    ]:
        raise GatepoolError(f"{pretrained.name} lacks the weights {some(missing)}")
    return dict(encoder.state_dict())


def _config(transformers: Any, pretrained: Pretrained) -> Any:
    fields = {name: _REPEATABLE.get(name, value) for name, value in pretrained.config.items()}
    return transformers.CONFIG_MAPPING[fields["model_type"]].from_dict(fields)


def _encoder_of(model: Any, name: str, kind: Kind) -> Any:
    """Without a decoder, a second tower, or a pooler that was trained for another task."""
    if model.config.is_encoder_decoder:
        model = model.get_encoder()
    model = getattr(model, _TOWERS.get(kind, ""), model)
    takes = "sound" if model.config.model_type == "whisper" else _TAKES.get(model.main_input_name)
    if takes != kind or (takes == "sound" and not hasattr(model, "_get_feat_extract_output_lengths")):
        raise GatepoolError(f"{name} is a {model.config.model_type} model, which cannot be used to encode {kind}")
    if getattr(model, "pooler", None) is not None and list(model.pooler.parameters()):
        model.pooler = None
    return model


def _side(preprocessor: dict[str, Any]) -> int:
    size = preprocessor.get("crop_size") or preprocessor["size"]
    return int(min(filter(None, size.values())) if isinstance(size, dict) else size)


@contextmanager
def _transformers(name: str) -> Iterator[Any]:
    """The library takes seconds to import, and reports at length on weights that an encoder does not need."""
    import transformers

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield transformers
    except (OSError, ValueError, KeyError, ImportError, AttributeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:300]
        raise GatepoolError(f"cannot load the pretrained encoder {name!r}: {cause}") from error
    finally:
        transformers.logging.set_verbosity(verbosity)
