import { expect, test } from "vitest";
import { awaitedHost, layerRange, percent, period, residency, sentence, size, timeLeft } from "./format";

test("a share never rounds to all or nothing", () => {
  expect([0, 0.001, 0.5, 0.999, 1].map(percent)).toEqual(["0%", "<1%", "50%", "99%", "100%"]);
});

test("sizes are short", () => {
  expect([2 ** 19, 400 * 2 ** 20, 8e9, 2 ** 33].map(size)).toEqual(["0.5 MiB", "400 MiB", "7.5 GiB", "8 GiB"]);
});

test("an error becomes a sentence without changing a name", () => {
  expect(["the disk is full", "granite-1b is damaged.", "give it 1 GiB (--budget 1GiB)"].map(sentence)).toEqual([
    "The disk is full.",
    "granite-1b is damaged.",
    "Give it 1 GiB.",
  ]);
});

test("a source's error loses the advice that only the command can follow", () => {
  expect(sentence("it refused (401): give the key (SLUICE_REMOTE_KEY)")).toBe("It refused (401): give the key.");
});

test("a split's layers count from 1", () => {
  expect([1, 12].map((end_layer) => layerRange({ host: "", first_layer: 0, end_layer }))).toEqual([
    "Layer 1",
    "Layers 1 to 12",
  ]);
});

test("only a wait for memory names a host", () => {
  const stages = ["waiting for memory on 10.0.0.2:7585", "waiting for the other machines", undefined];
  expect(stages.map(awaitedHost)).toEqual(["10.0.0.2:7585", undefined, undefined]);
});

test("the time left is never nothing", () => {
  expect([0, 59, 100, 3599, 8000].map(timeLeft)).toEqual([
    "1 s left",
    "59 s left",
    "2 min left",
    "1 h 0 min left",
    "2 h 13 min left",
  ]);
});

test("residency counts only the budget that is left for experts", () => {
  const fit = { least_budget: 300 << 20, fixed_bytes: 200 << 20, expert_bytes: 800 << 20 };
  expect([299, 400, 1000].map((mebibytes) => residency(fit, mebibytes << 20))).toEqual([
    "Does not fit: it needs 300 MiB",
    "25% of its experts in memory, the rest streamed",
    "All of it in memory",
  ]);
});

test("periods follow the calendar, not the clock", () => {
  const now = new Date(2026, 2, 1, 0, 5);
  const times = [new Date(2026, 2, 1), new Date(2026, 1, 28, 23, 59), new Date(2026, 1, 22), new Date(2026, 1, 21)];
  expect(times.map((time) => period(time.getTime(), now))).toEqual([
    "Today",
    "Yesterday",
    "Previous 7 days",
    "February 2026",
  ]);
});
