"""Beam search for one image, with its beams in one batch, as the published captioners do it."""

import torch

from gatepool.models.captioning.decoding import next_words
from gatepool.schema import END, START


def beam_search_of_one(model, memory, steps, beam):
    """The best sentence's tokens and log-probability. Like ours, it stops once no open sentence can win."""
    device, state = memory[0].device, model.start(memory, 1)
    live, finished = [(0.0, [START], 0)], []
    for _ in range(steps):
        totals, sentences, parents = zip(*live, strict=True)
        last = torch.tensor([[words[-1] for words in sentences]], device=device)
        choices, state = next_words(model, last, tuple(each[:, list(parents)] for each in state), memory)
        flat = (torch.tensor(totals, device=device)[:, None] + choices[0]).flatten()
        scores, places = (each.tolist() for each in flat.topk(min(beam, len(flat))))
        grown = [(score, *divmod(place, choices.shape[-1])) for score, place in zip(scores, places, strict=True)]
        kept = sorted(
            finished + [(score, [*sentences[parent], word], parent) for score, parent, word in grown], reverse=True
        )[:beam]
        live, finished = ([each for each in kept if (each[1][-1] == END) == done] for done in (False, True))
        if kept[0][1][-1] == END:
            break
    return kept[0][1][1:], kept[0][0]
