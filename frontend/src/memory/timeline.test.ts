import { expect, test } from "vitest";
import { ago, sizeTicks, timeline } from "./timeline";

test("what was not measured, or slept through, is a gap and not 0", () => {
  const { xs, values } = timeline([
    { time: 1000, swap: 0, hit_rate: 0.5 },
    { time: 2000, swap: 7 },
    { time: 42_000, hit_rate: 0 },
  ]);
  expect(xs).toEqual([-41, -40, -39.999, 0]);
  expect(values("swap")).toEqual([0, 7, null, null]);
  expect(values("hit_rate")).toEqual([0.5, null, null, 0]);
});

test("time runs one way, for five minutes at most, whatever the clock did", () => {
  const times = [0, 900, 398, 399, 398, 400].map((seconds) => ({ time: seconds * 1000 }));
  expect(timeline(times).xs).toEqual([-2, -1, 0]);
});

test("the time axis grows with the samples", () => {
  const labels = (...seconds: number[]) => timeline(seconds.map((time) => ({ time: time * 1000 }))).ticks.map(ago);
  expect(labels()).toEqual(["1 min", "30 s", "now"]);
  expect(labels(0, 61)).toEqual(["2 min", "1 min", "now"]);
  expect(labels(0, 299)).toHaveLength(6);
});

test("sizes are marked in round steps that cover them", () => {
  const mebibytes = (ticks: number[]) => ticks.map((bytes) => bytes / 2 ** 20);
  expect(mebibytes(sizeTicks(700 * 2 ** 20, 4))).toEqual([0, 256, 512, 768]);
  expect(mebibytes(sizeTicks(2 ** 30, 4))).toEqual([0, 256, 512, 768, 1024]);
  expect(mebibytes(sizeTicks(0, 1))).toEqual([0, 64]);
});
