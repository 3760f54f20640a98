"""Sluice's statistics, done by SciPy. Needs scipy.

    python reference.py > scipy.json     makes the tests' reference values
    python reference.py FOLDER           checks an exported report.json's summary against samples.jsonl
"""

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from scipy import stats

RESAMPLES = 10_000
Estimate = dict[str, float | None]


class SplitMix(np.random.Generator):  # type: ignore[misc, unused-ignore]
    """Gives SciPy the indices that Sluice draws."""

    def __init__(self) -> None:
        super().__init__(np.random.PCG64(0))
        self.drawn = 0

    def integers(self, low: int, high: int, size: tuple[int, int], **_: Any) -> Any:  # type: ignore[override, unused-ignore]
        start, self.drawn = self.drawn, self.drawn + size[0] * size[1]
        z = np.arange(start + 1, self.drawn + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        z = (z ^ z >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        z = (z ^ z >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        return low + ((z ^ z >> np.uint64(31)) % np.uint64(high - low)).astype(np.int64).reshape(size)


def estimate(statistic: Callable[..., Any], *groups: Sequence[float], rng: Any = None) -> Estimate:
    least = min(map(len, groups))
    result: Estimate = {"value": float(statistic(*groups)) if least else None, "low": None, "high": None}
    if least > 1:
        bootstrap: Any = stats.bootstrap
        low, high = bootstrap(
            groups, statistic, n_resamples=RESAMPLES, method="percentile", rng=rng or SplitMix()
        ).confidence_interval
        result.update(low=float(low), high=float(high))
    return result


def difference(a: Any, b: Any, axis: int = -1) -> Any:
    return np.median(a, axis=axis) - np.median(b, axis=axis)


def quotient(a: Any, b: Any, axis: int = -1) -> Any:
    return np.median(a, axis=axis) / np.median(b, axis=axis)


def contrast(a: list[float], b: list[float]) -> dict[str, Estimate]:
    divisor = b if b and min(b) > 0 else []
    return {"difference": estimate(difference, a, b), "ratio": estimate(quotient, a, divisor)}


def paired(a: list[float], b: list[float]) -> dict[str, Estimate]:
    ratios = np.divide(a, b).tolist() if b and min(b) > 0 else []
    return {"difference": estimate(np.median, np.subtract(a, b).tolist()), "ratio": estimate(np.median, ratios)}


def pooled(runs: list[list[float]]) -> dict[str, Estimate]:
    def percentile(p: int) -> Estimate:
        return estimate(lambda drawn: np.percentile(np.concatenate([runs[int(r)] for r in drawn]), p), range(len(runs)))

    return {f"p{p}": percentile(p) for p in (50, 95, 99)}


def references() -> dict[str, Any]:
    rng = np.random.default_rng(7)

    def skewed(n: int, scale: float = 20) -> list[float]:
        return [round(float(x), 3) for x in scale * rng.lognormal(0, 0.2, n)]

    pairs = [(skewed(n, 23), skewed(m)) for n, m in [(1, 4), (2, 2), (3, 3), (5, 4), (6, 6), (11, 20), (60, 41)]]
    pairs += [([4.0, 4.0, 4.0], [4.0, 4.0]), ([-1.5, 0.25, 3.0, -0.5], [0.0, 2.0, 1.0]), ([], [1.0, 2.0])]
    runs = [[skewed(n) for n in sizes] for sizes in [(9,), (1, 1), (31, 31, 31), (5, 40, 1, 17, 23, 8, 30)]]
    runs.append([[1.0, 1.0, 2.0], [2.0, 2.0], [1.0, 9.0, 2.0, 2.0]])
    matched = [(a[:n], b[:n]) for a, b in pairs for n in [min(len(a), len(b))]]
    large = skewed(200), skewed(150, 15)
    return {
        "scipy": scipy.__version__,
        "pairs": [{"a": a, "b": b, "median": estimate(np.median, a), **contrast(a, b)} for a, b in pairs],
        "paired": [{"a": a, "b": b, **paired(a, b)} for a, b in matched],
        "pools": [{"runs": each, **pooled(each)} for each in runs],
        "own_generator": {
            "a": large[0],
            "b": large[1],
            "median": estimate(np.median, large[0], rng=rng),
            "difference": estimate(difference, *large, rng=rng),
            "ratio": estimate(quotient, *large, rng=rng),
        },
    }


def agree(stated: Any, computed: Any) -> bool:
    if isinstance(computed, dict):
        return all(agree(stated[key], value) for key, value in computed.items())
    if stated is None or computed is None:
        return stated is computed
    return bool(np.isclose(stated, computed, rtol=1e-9, atol=1e-12))


def check(folder: Path) -> int:
    summary = json.loads((folder / "report.json").read_bytes())["summary"]
    every = [json.loads(line) for line in (folder / "samples.jsonl").read_bytes().splitlines()]
    kept = [sample for sample in every if not sample["warmup"]]

    def values(case: str, metric: str) -> list[float]:
        return [s["values"][metric] for s in kept if s["case"] == case and s["values"].get(metric) is not None]

    def by_repeat(case: str, metric: str) -> dict[int, float]:
        known = [s for s in kept if s["case"] == case and s["values"].get(metric) is not None]
        return {s["repeat"]: s["values"][metric] for s in known}

    rows: list[tuple[Any, dict[str, Any]]] = []
    for row in summary["figures"]:
        x = values(row["case"], row["metric"])
        extremes = {"min": min(x, default=None), "max": max(x, default=None)}
        rows.append((row, {"n": len(x), "median": estimate(np.median, x), **extremes}))
    for row in summary["gaps"]:
        runs = [s["gaps_ms"] for s in kept if s["case"] == row["case"] and "gaps_ms" in s]
        rows.append((row, {"n": len(runs), "count": sum(map(len, runs)), **pooled(runs)}))
    for row in summary["checks"]:
        asked = [s["checks"] for s in every if s["case"] == row["case"] and row["metric"] in s.get("checks", {})]
        rows.append((row, {"passed": sum(checks[row["metric"]] for checks in asked), "of": len(asked)}))
    for row in summary["differences"]:
        if row.get("paired"):
            a, b = by_repeat(row["case"], row["metric"]), by_repeat(row["baseline"], row["metric"])
            both = [repeat for repeat in a if repeat in b]
            rows.append((row, {"n": len(both), **paired([a[r] for r in both], [b[r] for r in both])}))
        else:
            rows.append((row, contrast(values(row["case"], row["metric"]), values(row["baseline"], row["metric"]))))

    wrong = [(stated, computed) for stated, computed in rows if not agree(stated, computed)]
    for stated, computed in wrong:
        print(f"report.json has {stated}\nthe samples give {computed}")
    print(f"{len(rows) - len(wrong)} of {len(rows)} rows agree with SciPy {scipy.__version__}")
    return 1 if wrong else 0


if __name__ == "__main__":
    if len(sys.argv) > 1:
        sys.exit(check(Path(sys.argv[1])))
    print(json.dumps(references()))
