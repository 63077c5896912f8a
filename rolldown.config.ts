// Pulumi's runtime pays for every module that it loads, so the package ships as a few bundles.
import { type BuildOptions, defineConfig } from "rolldown";

/** On an older Node, a missing built-in could otherwise end a run after its first write. */
const NODE_VERSION_CHECK = `if (parseInt(process.versions.node) < 26) {
  console.error("pulumi-runbooks requires Node 26 or later, but " + process.execPath + " is " + process.version + ". Put Node 26 first on PATH.");
  process.exit(1);
}`;

/** Precedes the imports of an entry point. Node's default directory is shared by all users, and `homedir` can throw. */
const ENABLE_COMPILE_CACHE = `try {
  const { NODE_COMPILE_CACHE, XDG_CACHE_HOME = require("node:os").homedir() + "/.cache" } = process.env;
  require("node:module").enableCompileCache(NODE_COMPILE_CACHE ?? XDG_CACHE_HOME + "/pulumi-runbooks/node");
} catch {}`;

export function createBuildOptions(dir: string, input: Record<string, string>): BuildOptions {
  return {
    input,
    platform: "node",
    // Pulumi's SDK keeps a run's state in its modules. Bundling the `z` of sdk/index.ts would add all of zod to every start.
    // jiti loads its transpiler from its own directory.
    external: [/^@pulumi\//, "zod/v4", "jiti"],
    output: {
      dir,
      cleanDir: true,
      // Importing one of Node's own modules loads all its lazy parts, such as `fetch`. Requiring it does not.
      format: "cjs",
      entryFileNames: "[name].cjs",
      chunkFileNames: "chunks/[name]-[hash].cjs",
      banner: ({ isEntry }) => (isEntry ? `${NODE_VERSION_CHECK}\n${ENABLE_COMPILE_CACHE}` : ""),
      comments: { jsdoc: false },
    },
  };
}

export default defineConfig(
  createBuildOptions("dist", {
    "automation/index": "automation/index.ts",
    "automation/main": "automation/main.ts",
    "components/host": "components/host.ts",
    "components/index": "components/index.ts",
    "components/provider": "components/provider.ts",
    "sdk/index": "sdk/index.ts",
    "testing/index": "testing/index.ts",
    "testing/step-process": "testing/step-process.ts",
    // sandbox/background.ts forks it from its own directory.
    "chunks/daemon": "sandbox/daemon.ts",
  }),
);
