// stack.schema.json is generated from the sections' schemas, by `npm test -- --project unit test/docs --update`.
import { expect, test } from "vitest";
import { SECTIONS } from "../../components/registry.ts";
import { formatStackSchema } from "../../config/json-schema.ts";

test("the JSON Schema of a stack file matches the sections", async () => {
  await expect(await formatStackSchema(SECTIONS)).toMatchFileSnapshot("../../stack.schema.json");
});
