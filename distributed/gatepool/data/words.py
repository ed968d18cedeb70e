"""Text to token ids, by a vocabulary of the training words or by a pretrained model's tokeniser."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from gatepool.config.tree import TextInput
from gatepool.data.index import Integers
from gatepool.schema import END, SPECIAL_WORDS, START, UNKNOWN, Modality

# The Penn Treebank's words, which caption scores count: clitics stand alone, and punctuation is dropped.
_CLITIC, _UNSPACED = r"(?:n't|'(?:s|re|ve|ll|d|m))\b", r"[\p{Han}\p{Hiragana}\p{Katakana}]"
_LETTERS = rf"(?:(?!n't\b|{_UNSPACED})\w)+"
_WORD = rf"{_CLITIC}|{_UNSPACED}|{_LETTERS}(?:(?:[-/]|(?<=\d)[.,:](?=\d)|(?!{_CLITIC})'){_LETTERS})*|[\p{{So}}&#$%+=@]"
_NORMALISER = normalizers.Sequence([normalizers.NFKC(), normalizers.Replace("\u2019", "'"), normalizers.Lowercase()])
_SPLITTER = pre_tokenizers.Split(Regex(_WORD), "removed", invert=True)


def words_of(text: str) -> list[str]:
    return [word for word, _ in _SPLITTER.pre_tokenize_str(_NORMALISER.normalize_str(text))]


def as_sentence(words: Sequence[str]) -> str:
    """Text that `words_of` takes apart into these words again."""
    return "".join(word if re.fullmatch(_CLITIC, word) else f" {word}" for word in words).strip()


def with_vocabulary(modality: Modality, texts: Iterable[str], config: TextInput) -> Modality:
    """Where `modality` has a vocabulary, its words keep their ids and new ones follow."""
    tokeniser = Tokenizer(models.WordLevel(unk_token=SPECIAL_WORDS[UNKNOWN]))
    tokeniser.normalizer, tokeniser.pre_tokenizer = _NORMALISER, _SPLITTER
    trainer = trainers.WordLevelTrainer(
        vocab_size=config.words + len(SPECIAL_WORDS),
        min_frequency=config.min_count,
        special_tokens=list(SPECIAL_WORDS),
        show_progress=False,
    )
    tokeniser.train_from_iterator(texts, trainer)
    if modality.tokeniser:
        known = Tokenizer.from_str(modality.tokeniser).get_vocab()
        new = sorted(tokeniser.get_vocab().keys() - known.keys())
        ids = known | {word: number for number, word in enumerate(new, len(known))}
        tokeniser.model = models.WordLevel(ids, SPECIAL_WORDS[UNKNOWN])
    start, end = SPECIAL_WORDS[START], SPECIAL_WORDS[END]
    tokeniser.post_processor = processors.TemplateProcessing(f"{start} $A {end}", None, [(start, START), (end, END)])
    return modality.model_copy(update={"tokeniser": tokeniser.to_str(), "width": tokeniser.get_vocab_size()})


class Tokeniser:
    def __init__(self, modality: Modality, most_tokens: int) -> None:
        self._most = min(most_tokens, modality.size or most_tokens)
        self._tokeniser = Tokenizer.from_str(modality.tokeniser or "")
        self._tokeniser.no_padding()
        self._tokeniser.enable_truncation(self._most)
        self._tokeniser.encode_special_tokens = True  # So that "[SEP]" in a user's text stays text.

    def encode(self, texts: Sequence[str], *, to_limit: bool = False) -> tuple[Integers, Integers]:
        """[texts, tokens] ids padded with zeros, and the lengths. An empty text has no tokens at all."""
        encoded = self._tokeniser.encode_batch_fast(list(texts))
        lengths = np.array([len(each) if text else 0 for each, text in zip(encoded, texts, strict=True)], np.int64)
        tokens = np.zeros((len(texts), self._most if to_limit else lengths.max(initial=1)), np.int64)
        for row, each, length in zip(tokens, encoded, lengths, strict=True):
            row[:length] = each.ids[:length]
        return tokens, lengths

    def words(self, ids: Iterable[int]) -> list[str]:
        return [str(self._tokeniser.id_to_token(each)) for each in ids]
