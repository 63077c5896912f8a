// The import rules of docs/architecture.md. Type imports count too.

/** A directory may import only the directories after it. */
const LAYERS = [
  ...["test", "bench", "testing", "automation", "sandbox", "components", "sdk", "operations", "integrations"],
  ...["pulumi", "config", "reconciler", "kubernetes", "lib"],
];

/** @type {import("dependency-cruiser").IConfiguration} */
export default {
  forbidden: [
    { name: "no-cycles", from: {}, to: { circular: true } },
    ...LAYERS.slice(1).map((layer, index) => ({
      name: `${layer}-imports-lower-layers-only`,
      from: { path: `^${layer}/` },
      to: { path: `^(${LAYERS.slice(0, index + 1).join("|")})/` },
    })),
    {
      name: "sections-are-independent",
      from: { path: "^components/([^/]+)/" },
      to: { path: "^components/[^/]+/", pathNot: "^components/$1/" },
    },
    {
      name: "only-sdk-ts-loads-pulumi",
      from: {
        path: `^(${LAYERS.slice(2).join("|")})/`,
        pathNot: "^pulumi/(sdk|language-server|host-server|provider-service|engine-log)\\.ts$",
      },
      to: { path: "@pulumi/", dependencyTypesNot: ["type-only", "type-import"] },
    },
    {
      // The CLI and the provider load the planners, and must not pay for the SDK.
      name: "planners-do-not-load-pulumi",
      from: {
        path: "^(automation|sdk|operations|integrations|config)/|^components/[^/]+/(definition|schema|observe|plan)\\.ts$",
      },
      to: { path: "^pulumi/sdk\\.ts$", dependencyTypesNot: ["type-only", "type-import"] },
    },
  ].map((rule) => ({ ...rule, severity: "error" })),
  options: {
    tsPreCompilationDeps: true,
    doNotFollow: { path: "node_modules" },
    exclude: { path: "^(dist|types|\\.sandbox|\\.cache|test/fixtures|test/upstream)/" },
  },
};
