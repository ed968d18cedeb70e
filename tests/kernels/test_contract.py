"""Promises that every operation keeps."""

import pytest
import torch

from gatepool_kernels import backend_for, use_backend
from tests.kernels.cases import (
    assert_close,
    assert_identical,
    gate_case,
    loss_case,
    mixture_case,
    netvlad_case,
    norm_case,
    sliced,
    spaced,
    transposed,
)

CASES = {
    "netvlad": netvlad_case([40, 0, 17], 40, 37, 5),
    "batch_norm": norm_case((3, 40, 37), [40, 0, 17], relu=True),
    "flat batch_norm": norm_case((19, 70)),
    "context_gate": gate_case((19, 70)),
    "mixture": mixture_case(3, 2, 70),
    "cross_entropy": loss_case(3, 70, 4),
}
each_operation = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def test_triton_is_the_default_on_a_gpu_only():
    assert backend_for(torch.device("cuda")) == "triton"
    assert backend_for(torch.device("cpu")) == "reference"


def test_fresh_memory_is_poisoned(device):
    assert torch.empty(3, device=device).isnan().all()


@each_operation
def test_repeats_exactly(device, case):
    assert_identical(case.actual(device), case.actual(device))


@each_operation
@pytest.mark.parametrize("layout", [sliced, spaced, transposed])
def test_any_memory_layout(device, case, layout):
    tensors = {n: layout(t.detach()).requires_grad_(t.requires_grad) for n, t in case.place(device).items()}
    d_out = case.d_out.to(device)
    with use_backend("triton"):
        actual = case.run(tensors, d_out=layout(d_out) if d_out.ndim else d_out)
    assert_close(actual, case.expected(device))


@each_operation
def test_a_broadcast_gradient(device, case):
    d_out = case.d_out.to(device)
    d_out = d_out[0].expand(d_out.shape) if d_out.ndim else d_out
    with use_backend("triton"):
        assert_close(*(case.run(case.place(device), d_out=d) for d in (d_out, d_out.contiguous())))


@each_operation
def test_backward_overwrites_nothing(device, case):
    tensors, d_out = case.place(device), case.d_out.to(device, copy=True)
    with use_backend("triton"):
        out = case.forward(tensors)
    watched = {**tensors, "out": out, "d_out": d_out}
    before = {name: tensor.detach().clone() for name, tensor in watched.items()}
    leaves = [tensor for tensor in tensors.values() if tensor.requires_grad]
    first, second = (torch.autograd.grad(out, leaves, d_out, retain_graph=True) for _ in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(watched, before, rtol=0, atol=0, equal_nan=True)


@each_operation
def test_the_output_may_be_changed_in_place(device, case):
    tensors = case.place(device)
    with use_backend("triton"):
        case.forward(tensors).mul_(2).backward(case.d_out.to(device) / 2)
    expected = case.actual(device)
    assert all(torch.equal(t.grad, expected[f"d_{name}"]) for name, t in tensors.items() if t.requires_grad)


@each_operation
def test_inference_mode(device, case):
    with use_backend("triton"), torch.inference_mode():
        out = case.forward(case.place(device))
    assert torch.equal(out, case.actual(device)["out"])


@pytest.mark.parametrize("backend", ["triton", "reference"])
@pytest.mark.parametrize(
    ("operation", "name", "change", "message"),
    [
        ("netvlad", "frames", lambda t: t[0], r"values must be \[batch, frames, width\]"),
        ("netvlad", "frames", lambda t: t.to(torch.int16), "values must be floating point or uint8"),
        ("netvlad", "frames", lambda t: t[..., 1:], r"assignment must have shape \[5, 36\]"),
        ("netvlad", "lengths", lambda t: t[1:], r"lengths must have shape \[3\]"),
        ("netvlad", "lengths", lambda t: t.float(), "lengths must be integers"),
        ("netvlad", "lengths", lambda t: t.to("meta"), "lengths must be on"),
        ("netvlad", "assignment", lambda t: t[:0], "clusters must be at least 1"),
        ("netvlad", "centres", lambda t: t.T, r"centres must have shape \[5, 37\]"),
        ("netvlad", "logit_norm.running_var", lambda t: t[1:], r"logit_norm\.running_var must have shape"),
        ("batch_norm", "x", lambda t: t[:, 0], r"x with lengths must be \[batch, rows, channels\]"),
        ("batch_norm", "x", lambda t: t[..., :0], "channels must be at least 1"),
        ("batch_norm", "x", lambda t: t.long(), "x must be floating point"),
        ("batch_norm", "lengths", lambda t: t[1:], r"lengths must have shape \[3\]"),
        ("batch_norm", "lengths", lambda t: t > 0, "lengths must be integers"),
        ("batch_norm", "norm.bias", lambda t: t[1:], r"norm\.bias must have shape \[37\]"),
        ("flat batch_norm", "x", lambda t: t[0], r"x must be \[batch, channels\] or"),
        ("context_gate", "values", lambda t: t[0], r"values must be \[batch, \.\.\., channels\]"),
        ("context_gate", "logits", lambda t: t[:1], r"logits must have shape \[19, 70\]"),
        ("context_gate", "norm.weight", lambda t: t[1:], r"norm\.weight must have shape \[70\]"),
        ("mixture", "gates", lambda t: t[:, 1:], r"gates must have shape \[3, 3, 70\]"),
        ("mixture", "experts", lambda t: t[:, :0], "experts must be at least 1"),
        ("cross_entropy", "probabilities", lambda t: t[0], r"probabilities must be \[batch, classes\]"),
        ("cross_entropy", "labels", lambda t: t[1:], r"labels must have shape \[3, 4\]"),
        ("cross_entropy", "labels", lambda t: t.float(), "labels must be torch.int64"),
    ],
)
def test_bad_arguments_are_named(device, backend, operation, name, change, message):
    tensors = CASES[operation].place(device)
    tensors[name] = change(tensors[name])
    with use_backend(backend), pytest.raises((ValueError, TypeError), match=message):
        CASES[operation].forward(tensors)


@each_operation
def test_float64_is_refused_and_not_quietly_narrowed(device, case):
    with use_backend("triton"), pytest.raises(TypeError, match="the Triton kernels take float32"):
        case.forward(case.place(device, torch.float64))
