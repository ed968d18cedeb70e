"""Results as text for a terminal."""

from gatepool.config.nested import flatten
from gatepool.errors import some
from gatepool_launch.options import Result


def table(result: Result) -> str:
    width = max(map(len, result), default=0)
    return "\n".join(
        f"{name:<{width}}  {value:.4f}" if isinstance(value, float) else f"{name:<{width}}  {value}"
        for name, value in result.items()
    )


def dataset(result: Result) -> str:
    rows = {"splits": ", ".join(f"{name} {count:,}" for name, count in result["splits"].items())}
    if result["held_out"]:
        rows["splits"] += f" ({result['held_out']:,} of train are held out for validation)"
    rows["shards"] = f"{result['shards']:,}, {result['bytes'] / 1e6:,.1f} MB"
    for name, modality in result["modalities"].items():
        unit = next(unit for unit in ("seconds", "texts", "frames") if unit in modality)
        span = " to ".join(dict.fromkeys(f"{length:g}" for length in modality[unit][::2]))
        kind = f"{modality['width']} x {modality['dtype']}" if "width" in modality else modality["kind"]
        kind += f" from {modality['encoder']}" if "encoder" in modality else ""
        rows[f"modality {name}"] = f"{kind}, {span} {unit}, in {modality['samples']:,} samples"
    rows["classes"] = (
        f"{len(result['classes']):,}, up to {result['most_labels']} a sample: {some(result['classes'], 8)}"
    )
    if not result["classes"]:
        del rows["classes"]
    if result["targets"]:
        rows["targets"] = some(result["targets"], 8)
    if result["unused_fields"]:
        rows["unused fields"] = some(result["unused_fields"], 8)
    return "\n".join([table(rows), *(f"problem: {problem}" for problem in result["problems"])])


def predictions(result: Result) -> str:
    def line(each: Result) -> str:
        if "matches" in each:
            rows = (f"  {m['score']:.3f}  {m['input']}  {m.get('caption', '')}".rstrip() for m in each["matches"])
            return "\n".join([f"{each['input']}:", *rows])
        return f"{each['input']}: {answer(each)}"

    return "\n".join(map(line, result["predictions"])) if "predictions" in result else table(result)


def answer(prediction: Result) -> str:
    """A star marks a label that reaches its threshold."""
    if "error" in prediction:
        return f"error: {prediction['error']}"
    if "caption" in prediction:
        return f"{prediction['caption']}" + (f" ({prediction['drawing']})" if "drawing" in prediction else "")
    if "embedding" in prediction:
        return " ".join(f"{value:.5f}" for value in prediction["embedding"])
    chosen = prediction.get("chosen", ())
    labels = [
        f"{each['label']} {each['score']:.3f}{'*' * (each['label'] in chosen)}" for each in prediction.get("labels", ())
    ]
    rest = {name: value for name, value in prediction.items() if name not in ("input", "labels", "chosen")}
    return ", ".join([*labels, *(f"{name} {value:.4g}" for name, value in flatten(rest).items())])


def exported(result: Result) -> str:
    rows = {"export": result["export"], "files": ", ".join(result["files"]), "size": f"{result['bytes'] / 1e6:,.1f} MB"}
    if "onnx_difference" in result:
        rows["onnx"] = f"checked in onnxruntime, within {result['onnx_difference']:.1e} of torch"
    return table(rows)


def benchmark(result: Result) -> str:
    figures = {
        name: f"{value:,.{0 if value >= 100 else 3}f}" for name, value in result.items() if isinstance(value, float)
    }
    return table(result | figures | {"versions": ", ".join(map(" ".join, result["versions"].items()))})


def recipes(result: Result) -> str:
    return table(result["summaries"])


def search(result: Result) -> str:
    best = result["best"]
    rows = [["trial", "status", result["metric"], *best["params"]]]
    for trial in result["trials"][:10]:
        score = "" if trial["score"] is None else f"{trial['score']:.4f}"
        rows.append([str(trial["number"]), trial["status"], score, *map(str, trial["params"].values())])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    files = {"best run": best["run"], "best recipe": best["recipe"], "every trial": result["leaderboard"]}
    return "\n".join([*lines, "", table(files)])


def doctor(result: Result) -> str:
    width, lines = max(len(check["name"]) for check in result["checks"]), []
    for check in result["checks"]:
        where = f" (on {check['hosts']})" if "hosts" in check else ""
        lines.append(f"{check['status']:<6}  {check['name']:<{width}}  {check['detail']}{where}")
        lines += [f"{'':<{width + 10}}{check['remedy']}"] * bool(check["remedy"])
    return "\n".join(lines)


def launched(result: Result) -> str:
    return result["would_run"].rstrip("\n") if "would_run" in result else table(result)


def demo(result: Result) -> str:
    return f"On the test clips:\n{table(result['test'])}\n\n{predictions(result)}"
