from torch import Tensor


def regression_metrics(values: Tensor, targets: Tensor) -> dict[str, float]:
    """Of [samples, targets], averaged over the targets. A target that never varies has an r2 and correlation of 0."""
    values, targets = values.double(), targets.double()
    found, wanted = values - values.mean(0), targets - targets.mean(0)
    metrics = {
        "r2": 1 - (values - targets).square().sum(0) / wanted.square().sum(0),
        "correlation": (found * wanted).sum(0) / (found.norm(dim=0) * wanted.norm(dim=0)),
        "mae": (values - targets).abs().mean(0),
    }
    return {name: float(each.nan_to_num(0, 0, 0).mean()) for name, each in metrics.items()}
