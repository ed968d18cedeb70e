import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gatepool
from gatepool.config import load_config
from gatepool.config.tree import TextInput
from gatepool.data.dataset import Dataset
from gatepool.data.words import Tokeniser, with_vocabulary, words_of
from gatepool.engine.planning import plan_run
from gatepool.schema import END, START, UNKNOWN, Modality
from tests.support import image_bytes, write_tar


def texts(data, modality="caption", split="train"):
    stored = Dataset(data).stored(split)
    return dict(zip(stored.index.keys.to_pylist(), stored.index.texts(modality, stored.rows), strict=True))


def test_words_are_the_treebanks_without_punctuation():
    found = words_of("The man\u2019s T-shirt isn't red, (it's 3.5 o'clock)... \"Café\" 猫だ")
    assert " ".join(found) == "the man 's t-shirt is n't red it 's 3.5 o'clock café 猫 だ"


@given(st.lists(st.text(max_size=30) | st.sampled_from(["<end> a", "<pad>", "b <start>"]), min_size=1, max_size=5))
def test_any_text_is_encoded_between_its_marks_and_holds_no_other(given_texts):
    tokeniser = Tokeniser(with_vocabulary(Modality(kind="text"), given_texts, TextInput(min_count=1)), 6)
    for text, tokens, length in zip(given_texts, *tokeniser.encode(given_texts), strict=True):
        expected = ["<start>", *words_of(text)[:4], "<end>"] if text else []
        assert tokeniser.words(tokens[:length]) == expected
        assert not tokens[length:].any()


def test_the_vocabulary_holds_no_word_of_validation_or_test(tmp_path):
    samples = [
        {"text": f"common only{n} only{n}", "label": n % 2, "split": "train" if n else "test"} for n in range(21)
    ]
    gatepool.pack(samples, tmp_path / "data", workers=1)
    run, _ = plan_run(load_config("early-fusion", {"data": tmp_path / "data", "out": tmp_path / "run"}))
    tokeniser, held = Tokeniser(run.data_schema.modalities["text"], 9), Dataset(tmp_path / "data").split("val")
    unseen = [own[0] for own in held.index.texts("text", held.rows)] + [samples[0]["text"]]
    assert tokeniser.encode(unseen)[0].tolist() == [[START, 4, UNKNOWN, UNKNOWN, END]] * 3


def test_a_table_gives_text_and_captions_and_a_file_is_stored_once(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.jpg").write_bytes(image_bytes("red"))
    rows = ["a.jpg,x,Up,One", "a.jpg,x,Up,One", 'a.jpg,x,Up,"Two, é"', "b.jpg,x,,Three", "b.jpg,y,,Three", ",y,Alone,"]
    (tmp_path / "t.csv").write_text("\n".join(["path,label,Post Title,Caption", *rows]))
    manifest = gatepool.pack(tmp_path / "t.csv", tmp_path / "data", text="Post Title")
    assert manifest.splits["train"].count == 3
    assert texts(tmp_path / "data") == {"a.jpg": ["One", "One", "Two, é"], "b.jpg": ["Three"], "t, line 7": []}
    assert texts(tmp_path / "data", "post_title") == {"a.jpg": ["Up"], "b.jpg": [], "t, line 7": ["Alone"]}
    with pytest.raises(gatepool.GatepoolError, match="both an input and what is predicted"):
        gatepool.pack(tmp_path / "t.csv", tmp_path / "leak", text="label", labels="label")


def test_neither_captions_nor_stray_text_reach_a_classifier_unasked(tmp_path):
    members = {"x.npy": np.ones(2, "f4"), "txt": "a cat", "classname.txt": "cat", "label.text.txt": "cat"}
    split = Dataset(write_tar(tmp_path / "t.tar", [{"__key__": "k", "cls": 1, **members}])).stored("train")
    assert list(split.modalities(None)) == ["x"]
    assert set(split.available()) == {"caption", "x"}
    assert list(split.modalities(["x", "caption"])) == ["caption", "x"]


def test_text_alone_and_hugging_faces_parquet(tmp_path):
    (tmp_path / "t.csv").write_text("Text;label\nGood, really;1\n")
    gatepool.pack(tmp_path / "t.csv", tmp_path / "table")
    assert texts(tmp_path / "table", "text") == {"t, line 2": ["Good, really"]}

    row = {
        "image": {"bytes": image_bytes("red"), "path": "a.jpg"},
        "Captions": ["A", "B"],
        "My Note": "https://a.org/a.jpg",
    }
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "t.parquet")
    gatepool.pack(tmp_path / "t.parquet", tmp_path / "parquet", text="My Note")
    assert texts(tmp_path / "parquet") == {"train-0": ["A", "B"]}
    assert list(Dataset(tmp_path / "parquet").stored("train").modalities(None)) == ["image", "my_note"]
