"""From a captioner's memory to sentences: [batch, sentences, steps] tokens that finish with END and then PAD."""

import torch
from torch import Tensor

from gatepool.models.captioning.base import Captioner, Memory, State
from gatepool.schema import END, PAD, SPECIAL_WORDS, START


def next_words(model: Captioner, last: Tensor, state: State, memory: Memory) -> tuple[Tensor, State]:
    """[batch, sentences, vocabulary] log-probabilities. A sentence has a word at least, and only real ones."""
    hidden, state, _ = model.advance(last[..., None], state, memory)
    logits = model.words.logits(hidden[:, :, 0]).float()
    words = torch.arange(len(SPECIAL_WORDS), device=last.device)
    banned = logits.new_zeros(logits.shape)
    banned[..., : len(words)].masked_fill_((words != END) | (last[..., None] == START), -torch.inf)
    return (logits + banned).log_softmax(-1), state


def draw_words(log_probabilities: Tensor) -> Tensor:
    """By the cumulative sum, which takes one random number a row."""
    cumulative = log_probabilities.detach().softmax(-1).cumsum(-1)
    points = (1 - torch.rand_like(cumulative[..., :1])) * cumulative[..., -1:]
    return (cumulative < points).sum(-1)


def sample(
    model: Captioner,
    memory: Memory,
    steps: int,
    sentences: int = 1,
    temperature: float = 0,
    *,
    every_step: bool = False,
) -> tuple[Tensor, Tensor]:
    """The tokens and their log-probabilities. Temperature 0 is greedy. `every_step` keeps ranks in step."""
    state, last = model.start(memory, sentences), _starts(memory, sentences)
    ended, tokens, scores = last == END, [], []
    for _ in range(steps):
        choices, state = next_words(model, last, state, memory)
        last = (draw_words(choices / temperature) if temperature else choices.argmax(-1)).masked_fill(ended, PAD)
        tokens.append(last)
        scores.append(choices.gather(-1, last[..., None])[..., 0].masked_fill(ended, 0))
        ended = ended | (last == END)
        if not every_step and ended.all():
            break
    return torch.stack(tokens, -1), torch.stack(scores, -1)


def beam_search(model: Captioner, memory: Memory, steps: int, beam: int) -> tuple[Tensor, Tensor]:
    """Each sample's likeliest sentence [batch, steps] and its log-probability.

    A finished sentence keeps its place in the beam. Once it is the best, its sample leaves the batch, since the others
    can only fall.
    """
    state, tokens = model.start(memory, 1), _starts(memory, 1)[..., None]
    scores, samples = (
        torch.zeros_like(tokens[..., 0], dtype=torch.float32),
        torch.arange(len(tokens), device=tokens.device),
    )
    best, best_scores = tokens.new_full((len(tokens), steps), PAD), scores.new_zeros(len(tokens))
    for step in range(1, steps + 1):
        choices, state = next_words(model, tokens[..., -1], state, memory)
        gains, words = choices.topk(min(beam, choices.shape[-1]))
        ended = (tokens == END).any(-1, keepdim=True)
        gains, words = gains.masked_fill(ended, -torch.inf), words.masked_fill(ended, PAD)
        gains[..., :1].masked_fill_(ended, 0)

        totals = (scores[..., None] + gains).flatten(1)
        scores, chosen = totals.topk(min(beam, totals.shape[1]))
        rows, parents = torch.arange(len(scores), device=scores.device)[:, None], chosen // gains.shape[-1]
        tokens = torch.cat([tokens[rows, parents], words.flatten(1).gather(1, chosen)[..., None]], -1)
        best[samples, :step], best_scores[samples] = tokens[:, 0, 1:], scores[:, 0]

        going = (tokens[:, 0] != END).all(-1).nonzero()[:, 0]
        state = tuple(each[going[:, None], parents[going]] for each in state)
        if not len(going):
            break
        if len(going) < len(samples):
            samples, tokens, scores, memory = (
                samples[going],
                tokens[going],
                scores[going],
                tuple(each[going] for each in memory),
            )
    return best, best_scores


def _starts(memory: Memory, sentences: int) -> Tensor:
    return torch.full((len(memory[0]), sentences), START, device=memory[0].device)
