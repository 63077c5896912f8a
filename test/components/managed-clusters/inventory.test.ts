import { expect, test } from "vitest";
import { expectInvalidFleet, resolveClusters, writeTemporaryFile } from "../../support/managed-clusters.ts";

const INLINE = {
  oslo: {
    clusterSet: "edge",
    labels: { version: "1.10" },
    taints: [{ key: "a", value: "1", effect: "NoSelect" }],
    addOns: { x: {}, y: null },
  },
  "007": null,
};
const CSV = 'name,clusterSet,label.version,taints,addOns\noslo,edge,1.10,a=1:NoSelect,"x,y"\n007,,,,\n';
const OSLO = "clusterSet: edge, labels: { version: 1.10 }, taints: [a=1:NoSelect], addOns: [x, y]";

test.for([
  ["in plain form", "csv", CSV],
  ["with a BOM and CRLF", "csv", `\uFEFF${CSV.replaceAll("\n", "\r\n")}`],
  [
    "with semicolons under a title",
    "CSV",
    "sep=;\nOur sites;;\n\nCluster Name;Cluster set;Labels;Taint;Add-ons\noslo;edge;version=1.10;a=1:noselect;x y\n;;;;\n007\n",
  ],
  [
    "with tabs, comments and spaces",
    "tsv",
    `# name, and more\n${CSV.replace('"x,y"', " x|y ").replaceAll(",", "\t")}# the end`,
  ],
  ["with ignored columns", "csv", CSV.replace("addOns", "addOns,Notes,#owner").replace('y"', 'y",new,Kari')],
  ["with numbered rows", "csv", `#,${CSV.replace("oslo", "1,oslo").replace("007", "2,007")}`],
  ["concatenated from two files", "csv", CSV.replace("007", `\uFEFF${CSV.split("\n")[0]}\n007`)],
  ["as a map", "yaml", `oslo: { ${OSLO} }\n007:\n`],
  ["as a list, under clusters", "yml", `clusters:\n  - { name: oslo, ${OSLO} }\n  - 007\n`],
  ["in two documents, with a merge key", "yaml", `---\noslo: { <<: { ${OSLO} } }\n---\n- 007\n---\n`],
])("a file %s equals the inline config", async ([, extension, text]) =>
  expect(await resolveClusters({ file: writeTemporaryFile(`sites.${extension}`, text) })).toEqual(
    await resolveClusters({ clusters: INLINE }),
  ),
);

const aliasBomb = Array.from({ length: 9 }, (_, n) => `a${n}: &a${n} [${Array(9).fill(n ? `*a${n - 1}` : "x")}]`).join(
  "\n",
);
test.for([
  ["csv", "", "file/invalid", /no header/],
  ["yaml", "# nothing\n", "fleet/empty-inventory", /is empty/],
  ["csv", "name,urls\n,\n# oslo,\n", "fleet/empty-inventory", /is empty[^]*remove managedClusters.file/],
  ["yaml", "clusters:\n#  - oslo\n", "fleet/empty-inventory", /is empty/],
  ["yaml", "defaults: { clusterSet: edge }\noslo:\n", "file/invalid", /defaults[^]*managedClusters.defaults/],
  ["csv", "name,region\na,west", "file/invalid", /unknown column region[^]*label.region/],
  ["csv", "NAME,LABEL.REGION\n", "file/invalid", /ambiguous letter case/],
  ["csv", "name,urls,URL\n", "file/invalid", /column urls twice/],
  ["csv", "name,addOns\n\na,x,y", "file/invalid", /line 3 has a cell without a heading/],
  ["csv", "name,labels\na,x", "file/invalid", /line 2 has a label that is not key=value/],
  ["csv", "name,labels,label.x\na,x=1,2", "file/invalid", /line 2 has a label twice/],
  ["csv", "name,clusterSet\n,edge", "file/invalid", /line 2 has no name/],
  ["csv", 'name,urls\na,"https://a\n', "file/invalid", /unclosed quote/],
  ["csv", "Sites\n#,name\n1,a\n#2,b", "fleet/ambiguous-row", /line 4 starts with #[^]*in quotes/],
  ["csv", 'notes,addOns,name\n,,a\n# of racks unknown,"x,y",b', "fleet/ambiguous-row", /line 3 starts with #/],
  ["csv", "label.rack;name\n1;a\n#12;b", "fleet/ambiguous-row", /line 3 starts with #/],
  ["csv", "name,clusterSet\na,edge\n#REF!,edge", "fleet/ambiguous-row", /line 3 starts with #/],
  ["csv", "alta,edge\nname,clusterSet\noslo,edge", "fleet/ambiguous-row", /line 1 is above the header[^]*header first/],
  ["csv", "name\na\na", "config/invalid", /lists a twice/],
  ["csv", "name\nOslo", "file/invalid", /sites.csv: Oslo: expected a valid namespace name[^]*the file/],
  [
    "csv",
    `name\n${Array.from({ length: 10_001 }, (_, n) => `c${n}`).join("\n")}`,
    "fleet/too-many-clusters",
    /more than 10000 clusters/,
  ],
  ["yaml", "a:\na:\n", "file/invalid", /key twice at line 2/],
  ["yaml", "a: { lables: {} }", "config/unknown-key", /a.lables is not a known key[^]*labels/],
  ["yaml", "name,urls\na,b", "file/invalid", /extension .csv/],
  ["yaml", aliasBomb, "file/too-large", /alias/],
])("rejects invalid %s (%#)", ([extension, text, code, pattern]) =>
  expectInvalidFleet({ file: writeTemporaryFile(`sites.${extension}`, text) }, code, pattern),
);

test("1 MB of empty rows and comments takes under 3 s of CPU time", async () => {
  const filler = '\n\n\n\n \n,\n""\n#\n'.repeat(80_000);
  const file = writeTemporaryFile("sites.csv", `name,clusterSet,urls\n${filler}a,edge,\n`);
  const startUsage = process.threadCpuUsage();
  expect(Object.keys(await resolveClusters({ file }))).toEqual(["a"]);
  expect(process.threadCpuUsage(startUsage).user).toBeLessThan(3e6);
});

test("an empty cell between tabs, and a # inside a row, do not shift other cells", async () => {
  const file = writeTemporaryFile("sites.tsv", "name\tclusterSet\tnotes\tlabel.rack\na\t\t#12\t3\n");
  expect((await resolveClusters({ file })).a.labels).toEqual({ rack: "3" });
});

test.for([
  "name,clusterSet\na,edge\n#b,edge\n#007,edge",
  "clusterSet,name\nedge,a\n#edge,b",
  'notes,name\n"#12",a\n# the rest, in due course',
])("a comment is skipped, and a # in quotes is text (%#)", async (text) =>
  expect(Object.keys(await resolveClusters({ file: writeTemporaryFile("sites.csv", text) }))).toEqual(["a"]),
);

test("[] in a YAML file means no clusters", async () => {
  for (const text of ["[]", "clusters: []"])
    expect(await resolveClusters({ file: writeTemporaryFile("sites.yaml", text) })).toEqual({});
});
