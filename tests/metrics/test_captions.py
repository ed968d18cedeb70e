import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from gatepool.data.words import as_sentence, words_of
from gatepool.metrics.captions import caption_metrics
from gatepool.metrics.captions.meteor import meteor
from gatepool.metrics.captions.ngrams import CiderD
from tests.support import real_data


def official(candidates, references):
    given = (
        {n: list(map(" ".join, own)) for n, own in enumerate(references)},
        {n: [" ".join(own)] for n, own in enumerate(candidates)},
    )
    scores = {f"bleu{order}": value for order, value in enumerate(Bleu(4).compute_score(*given, verbose=0)[0], 1)}
    scores |= {"rouge_l": Rouge().compute_score(*given)[0], "cider": Cider().compute_score(*given)[0]}
    return pytest.approx({name: 100 * value for name, value in scores.items()}, abs=1e-6, rel=0)


def sentences(shortest):
    return st.lists(st.sampled_from("abcde"), min_size=shortest, max_size=9)


@given(st.lists(st.tuples(sentences(0), st.lists(sentences(1), min_size=1, max_size=4)), min_size=1, max_size=6))
def test_scores_are_pycocoevalcaps(items):
    assert caption_metrics(*zip(*items, strict=True)) == official(*zip(*items, strict=True))


def test_also_on_real_sentences():
    clips = json.loads((real_data("msvd_captions") / "training_label.json").read_text())[:150]
    captions = [list(map(words_of, clip["caption"])) for clip in clips]
    given = [own[0] for own in captions], [own[1:] for own in captions]
    assert caption_metrics(*given) == official(*given)


def test_a_reward_does_not_depend_on_its_batch():
    random = np.random.default_rng(0)
    references, said = random.integers(9, size=(20, 3, 7)).tolist(), random.integers(9, size=(20, 6)).tolist()
    scorer, some = CiderD(references), [4, 4, 19, 0]
    assert scorer.scores([said[n] for n in some], some) == pytest.approx(scorer.scores(said, range(20))[some])


@given(st.text(max_size=40) | st.just("It's the dogs' ball, isn't it?"))
def test_a_written_sentence_has_the_words_that_were_scored(text):
    assert words_of(as_sentence(words := words_of(text))) == words


def test_meteor_is_the_official_one_or_none(monkeypatch):
    said, wanted = [["red", "tomato"], ["green", "rain"]], [[["kitchen"], ["red", "tomato"]], [["loud", "zebra"]]]
    if shutil.which("java"):  # Half of the corpus's words match, with no chunk to pay for.
        assert meteor(said, wanted)["meteor"] == pytest.approx(50)
    monkeypatch.setenv("PATH", "")
    assert meteor(said, wanted) == {}
