"""Draws the README's chart from the recorded results.

python -m benchmarks.headline
"""

import json

from benchmarks.chart import draw
from benchmarks.recording import RESULTS


def main() -> None:
    commands, speed, tuning, captioning, retrieval = (
        json.loads((RESULTS / f"{name}.json").read_text())
        for name in ("commands", "speed-cpu", "tuning", "captioning-cpu", "retrieval-cpu")
    )
    timed = {row["what"]: row.get("ratios") for part in speed.values() for row in part["rows"]}

    def against_ffmpeg(name: str) -> dict[str, float]:
        return {"ffmpeg": commands[name]["ffmpeg"] / commands[name]["pack"]}

    rows = {
        "score captions (CIDEr-D)": {"pycocoevalcap": captioning["CIDEr-D, 128 images"]["ratio"]},
        "pack 1,000 short clips": against_ffmpeg("1000 GRID clips"),
        "pack 80 larger videos": against_ffmpeg("80 mixed videos"),
        "search, 10-epoch trials": {"Ray Tune alone": tuning["short"]["ratio"]},
        "search, 30-epoch trials": {"Ray Tune alone": tuning["long"]["ratio"]},
        "read YouTube-8M's samples": timed["reader alone (2 cores)"],
        "Gated NetVLAD's training step": {"torch.compile": min(timed["step, batch 80"].values())},
        "SCAN's loss": {"torch.compile": min(retrieval["scan, batch 128"]["ratios"].values())},
    }
    draw([{"what": what, "ratios": ratios} for what, ratios in rows.items()], "On a CPU", RESULTS / "headline.png")


if __name__ == "__main__":
    main()
