"""Small Hugging Face models with random weights, saved as their publishers save them."""

import json

import torch

WORDS = ["a", "the", "red", "green", "blue", "round", "square", "flat", "thing", "that", "is", "moves", "up", "down"]
PICTURES = {"size": {"shortest_edge": 32}, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.25]}
LAYERS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}


def save_models(folder):
    import transformers as hf

    vision = LAYERS | {"image_size": 32, "patch_size": 8}
    cnn = {"embedding_size": 8, "hidden_sizes": [8, 12], "depths": [1, 1]}
    whisper = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in _WHISPER.items()}
    waves = {
        "conv_dim": [8] * 3,
        "conv_stride": [10, 8, 4],
        "conv_kernel": [10, 8, 4],
        "num_conv_pos_embedding_groups": 2,
    }
    torch.manual_seed(0)
    models = {
        "resnet": hf.ResNetForImageClassification(hf.ResNetConfig(**cnn)),
        "convnext": hf.ConvNextModel(hf.ConvNextConfig(num_stages=2, hidden_sizes=[8, 12], depths=[1, 1])),
        "dinov2": hf.Dinov2Model(hf.Dinov2Config(**vision)),
        "vit": hf.ViTForImageClassification(hf.ViTConfig(**vision)),
        "clip": hf.CLIPModel(hf.CLIPConfig(vision_config=vision, text_config=LAYERS | {"vocab_size": 99})),
        "whisper": hf.WhisperForConditionalGeneration(hf.WhisperConfig(d_model=8, **whisper)),
        "wav2vec2": hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**LAYERS, **waves)),
        "bert": hf.BertForMaskedLM(hf.BertConfig(**LAYERS, vocab_size=5 + len(WORDS), **_NO_DROPOUT)),
    }
    for name, model in models.items():
        model.save_pretrained(folder / name)
        (folder / name / "preprocessor_config.json").write_text(json.dumps(PICTURES))
    hf.WhisperFeatureExtractor().save_pretrained(folder / "whisper")
    hf.Wav2Vec2FeatureExtractor().save_pretrained(folder / "wav2vec2")
    (folder / "bert" / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]))
    return folder


_WHISPER = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
_NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
