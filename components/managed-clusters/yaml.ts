import { parseYaml } from "../../lib/yaml.ts";

/** Returns the non-empty documents. Every scalar stays a string, so that `1.10` and `007` reach a label unchanged. */
export async function parseYamlAsStrings(text: string, source: string): Promise<unknown[]> {
  const documents = await parseYaml(text, source, {
    maxDepth: 20,
    maxAliases: 100_000,
    maxValues: 2_000_000,
    schema: ({ FAILSAFE_SCHEMA, nullCoreTag }) => FAILSAFE_SCHEMA.withTags(nullCoreTag),
  });
  return documents.filter(Boolean);
}
