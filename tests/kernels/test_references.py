"""The references against forms that share no code with them."""

import pytest
import torch
import torch.nn.functional as F

from gatepool_kernels import Norm, batch_norm
from tests.kernels.cases import EPS, MOMENTUM, Case, gate_case, loss_case, mixture_case, netvlad_case, sampler

CPU = torch.device("cpu")


def torch_batch_norm(x, norm):
    return F.batch_norm(x, norm.running_mean, norm.running_var, norm.weight, norm.bias, norm.training, MOMENTUM, EPS)


def unit(v):
    return v / v.square().sum().clamp(min=1e-12).sqrt()


def direct_netvlad(frames, lengths, assignment, centres, frame_norm, logit_norm):
    lengths = lengths.tolist()
    x = torch_batch_norm(torch.cat([video[:n] for video, n in zip(frames, lengths, strict=True)]), frame_norm)
    weights = torch_batch_norm(x @ assignment.T, logit_norm).softmax(1)
    descriptors = []
    for video, video_weights in zip(x.split(lengths), weights.split(lengths), strict=True):
        residuals = [(w[:, None] * (video - c)).sum(0) for w, c in zip(video_weights.T, centres, strict=True)]
        descriptors.append(unit(torch.cat([unit(residual) for residual in residuals])))
    return torch.stack(descriptors)


def direct_gate(values, logits, norm):
    return values / (1 + torch.exp(-torch_batch_norm(logits, norm)))


def direct_mixture(gates, experts):
    votes = (gates[:, m].exp() / (1 + torch.exp(-experts[:, m])) for m in range(experts.shape[1]))
    return sum(votes) / gates.exp().sum(1)


def direct_loss(probabilities, labels):
    total = 0
    for video, ids in zip(probabilities, labels.tolist(), strict=True):
        total -= sum(torch.log((p if number in ids else 1 - p) + 1e-5) for number, p in enumerate(video))
    return total / len(labels)


def assert_same_as(direct, case):
    other = Case(direct, case.tensors, case.d_out, case.training)
    torch.testing.assert_close(case.expected(CPU), other.expected(CPU), rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize("training", [True, False])
def test_netvlad_is_the_published_equations(training):
    assert_same_as(direct_netvlad, netvlad_case([9, 0, 4, 1], 9, 7, 3, training=(training, training)))


@pytest.mark.parametrize("training", [True, False])
def test_context_gate_is_the_published_equation(training):
    assert_same_as(direct_gate, gate_case((6, 5), training=training))


def test_mixture_is_the_published_equation():
    assert_same_as(direct_mixture, mixture_case(4, 3, 5))


def test_cross_entropy_is_the_published_loss():
    assert_same_as(direct_loss, loss_case(4, 6, 5))


def test_masked_batch_norm_is_torchs_on_the_kept_rows():
    randn = sampler(0)
    x, weight, bias, mask = randn(3, 5, 4), randn(4), randn(4), randn(3, 5) > 0
    ours, theirs = (Norm(weight, bias, torch.zeros(4), torch.ones(4), True, MOMENTUM, EPS) for _ in range(2))
    out = batch_norm(x.where(mask[..., None], torch.nan), ours, mask)
    torch.testing.assert_close(out[mask], torch_batch_norm(x[mask], theirs))
    torch.testing.assert_close(out[~mask], bias.expand_as(out[~mask]))
    torch.testing.assert_close(ours.running_mean, theirs.running_mean)
    torch.testing.assert_close(ours.running_var, theirs.running_var)
