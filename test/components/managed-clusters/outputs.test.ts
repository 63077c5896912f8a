import { expect, test } from "vitest";
import { buildOutputs, formatStateTable } from "../../../components/managed-clusters/outputs.ts";

test("the table for 5,000 clusters is short and counts them all, and a join command has no credentials", () => {
  const clusters = Array.from({ length: 5000 }, (_, n) =>
    n < 300
      ? { name: `c${n}`, state: "failed", detail: `cause\n${n}` }
      : { name: `c${n}`, state: n % 2 ? "available" : "pending" },
  );
  const rows = formatStateTable(clusters).slice(1);
  expect([rows.length, rows.reduce((sum, row) => sum + Number(/\d+/.exec(row)), 0), rows[0]]).toEqual([
    103,
    5000,
    expect.stringMatching(/c0: cause 0$/),
  ]);
  expect(buildOutputs([clusters[300]], "https://me:secret@hub/a'$(b)").clusters.c300.command).toContain(
    "--hub-apiserver 'https://hub/a%27$(b)' ",
  );
});
