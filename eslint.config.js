import js from "@eslint/js";
import { defineConfig, globalIgnores } from "eslint/config";
import globals from "globals";
import typescript from "typescript-eslint";

/** The kinds of Kubernetes itself. The real API server rejects a wrong name for one of these. */
const BUILT_IN_NAMES = [
  ...[
    "CONFIG_MAP",
    "CSR",
    "DEPLOYMENT",
    "INGRESS",
    "INGRESS_CLASS",
    "JOB",
    "NAMESPACE",
    "NODE",
    "POD",
    "SECRET",
    "SERVICE",
  ],
  ...[
    "MUTATING_WEBHOOKS",
    "VALIDATING_WEBHOOKS",
    "Csr",
    "DataObject",
    "Deployment",
    "Ingress",
    "Service",
    "decodeSecretValue",
  ],
];
const SHARED_NAME_MESSAGE =
  "A wrong name would pass on both sides. Define it in sandbox/apis, from the upstream's source.";
const simulatorImports = [
  { regex: "/(components|operations|integrations)/|^pulumi-runbooks", message: SHARED_NAME_MESSAGE },
  { regex: "/kubernetes/(kinds|csr)[.]ts$", allowImportNames: BUILT_IN_NAMES, message: SHARED_NAME_MESSAGE },
];

const RETRY_MESSAGE = "A test is not retried. Wait for the precondition, then act once.";
const testRules = {
  "@typescript-eslint/no-floating-promises": "error",
  "no-restricted-syntax": [
    "error",
    {
      selector: "CallExpression[callee.name=/^(setTimeout|setInterval|delay|sleep)$/]",
      message: "A test does not synchronize by sleeping. Wait for the event or the state.",
    },
    {
      selector: "CallExpression[callee.name=/^(test|describe)$/] > * > Property[key.name=retry]",
      message: RETRY_MESSAGE,
    },
    { selector: "MemberExpression[object.name=vi][property.name=/^wait/]", message: RETRY_MESSAGE },
  ],
};

export default defineConfig(
  globalIgnores(["dist", "types", ".sandbox", ".cache"]),
  js.configs.recommended,
  typescript.configs.recommended,
  { languageOptions: { globals: globals.node }, rules: { complexity: ["error", 20], "no-duplicate-imports": "error" } },
  { rules: { "no-restricted-globals": ["error", { name: "Temporal", message: "conda-forge's Node 26 lacks it." }] } },
  {
    files: ["**/*.ts"],
    ignores: ["test/**", "vitest.config.ts"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      "@typescript-eslint/no-non-null-assertion": "error",
    },
  },
  { files: ["test/**/*.ts"], languageOptions: { parserOptions: { projectService: true } }, rules: testRules },
  { files: ["**/*.cjs"], rules: { "@typescript-eslint/no-require-imports": "off" } },
  { files: ["sandbox/**"], rules: { "no-restricted-imports": ["error", { patterns: simulatorImports }] } },
);
