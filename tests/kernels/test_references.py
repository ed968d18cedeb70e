"""The references against forms that share no code with them."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from tests.kernels.cases import EPS, MOMENTUM, Case, gate_case, loss_case, mixture_case, netvlad_case, norm_case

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


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("relu", [True, False])
def test_batch_norm_is_torchs_on_the_real_rows(training, relu):
    def direct(x, norm, lengths):
        mask = torch.arange(x.shape[1]) < lengths[:, None]
        rows = torch_batch_norm(x[mask], norm)
        return torch.zeros_like(x).index_put((mask,), rows.relu() if relu else rows)

    assert_same_as(direct, norm_case((3, 5, 4), [5, 0, 2], relu=relu, training=training))


@pytest.mark.parametrize(("stored", "products"), [(True, 4), (False, 6)])
def test_netvlad_spends_no_products_on_the_gradient_of_stored_frames(stored, products):
    with FlopCounterMode(display=False) as counter:
        netvlad_case([9, 4], 9, 7, 3, stored=stored).actual(CPU, "reference")
    assert counter.get_total_flops() == products * 2 * (2 * 9 * 7 * 3)
