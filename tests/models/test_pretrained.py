import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import gatepool
from gatepool import GatepoolError
from gatepool.batch import Frames
from gatepool.models.pretrained.encoders import pretrained_encoder, starting_weights
from gatepool.models.pretrained.hub import with_pretrained
from gatepool.schema import Modality
from tests.pretrained import PICTURES
from tests.support import last_checkpoint, logged, on_ranks


def ours_and_theirs(folder, **modality):
    from transformers import AutoModel

    encoder = pretrained_encoder(with_pretrained(Modality(**modality), str(folder), None))
    encoder.load_state_dict(starting_weights(encoder))
    return encoder.eval(), AutoModel.from_pretrained(folder).eval()


@pytest.mark.parametrize("family", ["resnet", "convnext", "dinov2", "vit", "clip"])
def test_a_frame_gives_a_vector_and_a_still_its_grid(family, pretrained):
    pixels = torch.randint(256, (2, 3, 32, 32, 3), dtype=torch.uint8)
    video, model = ours_and_theirs(pretrained / family, kind="pictures")
    scaled = (pixels[1] / 255 - torch.tensor(PICTURES["image_mean"])) / torch.tensor(PICTURES["image_std"])
    hidden = getattr(model, "vision_model", model)(scaled.permute(0, 3, 1, 2)).last_hidden_state
    grid, vectors = (hidden[:, 1:], hidden[:, 0]) if hidden.dim() == 3 else (hidden.flatten(2).mT, hidden.mean((2, 3)))

    found = video(Frames(pixels, torch.tensor([0, 3])))
    torch.testing.assert_close(found.dense(), torch.stack([0 * vectors, vectors]), rtol=1e-4, atol=1e-4)
    still, _ = ours_and_theirs(pretrained / family, kind="pictures", grid=None)
    found = still(Frames(pixels[:, :1], torch.tensor([0, 1])))
    assert found.lengths.tolist() == [0, 16]
    torch.testing.assert_close(found.values[1], grid[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("family", ["whisper", "wav2vec2"])
def test_sound_is_encoded_as_if_alone_and_past_thirty_seconds(family, pretrained):
    from transformers import AutoFeatureExtractor

    encoder, model = ours_and_theirs(pretrained / family, kind="sound")
    waves = Frames(torch.randn(3, 31 * 16_000) / 9, torch.tensor([16_000, 0, 31 * 16_000]))
    found = encoder(waves)
    assert found.lengths.tolist() == [50, 0, 1550]
    given = AutoFeatureExtractor.from_pretrained(pretrained / family)(
        waves.values[0, :16_000].numpy(), sampling_rate=16_000
    )
    hidden = (model.encoder if family == "whisper" else model)(
        torch.tensor(np.array(*given.values()))
    ).last_hidden_state
    torch.testing.assert_close(found.values[0, :50], hidden[0, :50], rtol=1e-3, atol=1e-4)


def test_a_model_of_the_wrong_kind_or_with_missing_weights_is_refused(pretrained, tmp_path):
    with pytest.raises(GatepoolError, match="cannot be used to encode sound"):
        with_pretrained(Modality(kind="sound"), str(pretrained / "resnet"), None)
    with pytest.raises(GatepoolError, match="cannot load the pretrained encoder"):
        with_pretrained(Modality(kind="sound"), str(tmp_path), None)
    mute = shutil.copytree(pretrained / "bert", tmp_path / "mute", ignore=shutil.ignore_patterns("vocab.txt"))
    with pytest.raises(GatepoolError, match="has no tokeniser"):
        with_pretrained(Modality(kind="text"), str(mute), None)
    folder = shutil.copytree(pretrained / "dinov2", tmp_path / "cut")
    weights = load_file(folder / "model.safetensors")
    del weights["layernorm.bias"]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(GatepoolError, match=r"lacks the weights layernorm\.bias"):
        ours_and_theirs(folder, kind="pictures")


@pytest.fixture(scope="module")
def posts(tmp_path_factory):
    """The colour shows in the picture and the shape in the text. Pictures are rare, so a rank may have none."""
    samples = [
        {
            "image": Image.new("RGB", (40, 40), ["red", "blue"][number // 6 % 2]) if number % 6 == 0 else None,
            "text": f"The thing is {['round', 'square', 'flat'][number // 2 % 3]}. " + "Up! " * (number % 4),
            "label": number // 2 % 3,
            "split": "train" if number < 48 else "val",
        }
        for number in range(60)
    ]
    gatepool.pack(samples, folder := tmp_path_factory.mktemp("posts"), workers=1)
    return folder


def fuse(data, out, encoders, **settings):
    settings = {"train.steps": 4, "train.batch": 8, "train.log_every": 1, "model.dropout": 0, **settings}
    return gatepool.train("early-fusion", settings | {"model.encoders": encoders}, data=data, out=out)


@pytest.mark.parametrize("encoder", ["word-vectors", "word-gru", "bag-of-words", "bert"])
def test_text_is_learned_from_and_a_text_file_is_predicted(encoder, posts, pretrained, tmp_path):
    name = str(pretrained / encoder) if encoder == "bert" else encoder
    assert fuse(posts, tmp_path / "run", {"text": name}, **{"train.steps": 40, "modalities": "text"})["top1"] == 1
    (tmp_path / "post.txt").write_text("\ufeffthe THING is flat\r\n")
    assert gatepool.predict(tmp_path / "run", tmp_path / "post.txt")[0]["labels"][0]["id"] == 2


def test_a_frozen_encoder_stays_as_published_and_the_run_needs_it_no_more(posts, pretrained, tmp_path):
    folder = shutil.copytree(pretrained / "resnet", tmp_path / "resnet")
    result = fuse(posts, tmp_path / "run", {"image": str(folder)})
    stored = last_checkpoint(tmp_path / "run")
    for name, weight in load_file(folder / "model.safetensors").items():
        if name.startswith("resnet."):
            assert torch.equal(stored[f"model.towers.inputs.encoders.of_image.pretrained.{name[7:]}"], weight)
    shutil.rmtree(folder)
    assert gatepool.evaluate(tmp_path / "run")["gap"] == pytest.approx(result["gap"])


def finetune(data, out, pretrained, sittings):
    encoders = {"image": str(pretrained / "resnet"), "text": str(pretrained / "bert")}
    for steps, zero in sittings:
        changes = {"train.steps": steps, "train.zero": zero, "train.schedule": "constant", "train.warmup": 0}
        fuse(data, out, encoders, **changes, **{"model.finetune": True, "train.validate_every": 99})
    return logged(out, "loss")


def test_fine_tuning_resumes_on_two_ranks_and_moves_published_weights_slowly(posts, pretrained, tmp_path):
    expected = finetune(posts, tmp_path / "one", pretrained, [(1, 0), (4, 0)])
    found, _ = on_ranks(2, finetune, posts, tmp_path / "two", pretrained, [(2, 3), (4, 0)])
    assert found == pytest.approx(expected, rel=5e-3)
    name = "embeddings.LayerNorm.weight"
    moved = last_checkpoint(tmp_path / "one")[f"model.towers.inputs.encoders.of_text.pretrained.{name}"] - 1
    assert 0 < moved.abs().max() <= 4 * 0.1 * 3e-3 * 1.1
