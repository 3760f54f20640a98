import { expect, test } from "vitest";
import { percent, sentence, size } from "./format";

test("a share never rounds to all or nothing", () => {
  expect([0, 0.001, 0.5, 0.999, 1].map(percent)).toEqual(["0%", "<1%", "50%", "99%", "100%"]);
});

test("sizes are short", () => {
  expect([2 ** 19, 400 * 2 ** 20, 8e9, 2 ** 33].map(size)).toEqual(["0.5 MiB", "400 MiB", "7.5 GiB", "8 GiB"]);
});

test("an error becomes a sentence without changing a name", () => {
  expect(["the disk is full", "granite-1b is damaged."].map(sentence)).toEqual([
    "The disk is full.",
    "granite-1b is damaged.",
  ]);
});
