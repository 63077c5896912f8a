import { expect, test } from "vitest";
import { clusterSchema, stackClusterSchema } from "../../config/cluster-schema.ts";
import { omitUndefined } from "../../config/empty-values.ts";
import { parseSection } from "../../config/schema.ts";
import { expectInputError } from "../support/input-files.ts";

const KEYS = ["kubeconfig", "context", "id", "stateNamespace"];

const parseCluster = async (config, schema = clusterSchema) => parseSection("cluster", schema, config);

test.for(KEYS.flatMap((key) => ["", " \n", null].map((value) => [key, value])))(
  "cluster.%s: %j is rejected as empty",
  async ([key, value]) => {
    for (const schema of [clusterSchema, stackClusterSchema])
      await expectInputError(
        parseCluster({ [key]: value }, schema),
        "config/invalid",
        `cluster.${key}: the value is empty`,
      );
  },
);

test("a key that a program sets to undefined is absent", async () => {
  expect(await parseCluster(omitUndefined({ kubeconfig: undefined }))).toStrictEqual({});
});

test.for([
  ["stateNamespace", "Shop"],
  ["id", "a,b"],
])("cluster.%s: %j is invalid", ([key, value]) =>
  expectInputError(parseCluster({ [key]: value }), "config/invalid", `cluster.${key}: expected`),
);
