// Runs the shell blocks of docs/tutorial.md as one script, with the package installed from a tarball.
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { quoteShellWord } from "../../lib/shell.ts";
import { IS_EXHAUSTIVE } from "../faults/fault-case.ts";
import { createShell, PACKAGE_SOURCES, startControlPlane } from "../support/package.ts";
import { createTemporaryDirectory, REPOSITORY_ROOT } from "../support/project.ts";

/** Converts the comments `# exit code: N` and `# prints: TEXT` into assertions. Every other command must succeed. */
function readTutorialScript() {
  const page = readFileSync(join(REPOSITORY_ROOT, "docs/tutorial.md"), "utf8");
  const blocks = [...page.matchAll(/^```sh\n([^]*?)^```/gm)].map(([, block]) => block);
  // The lock file makes npm select the versions that are in its offline cache.
  const copyLockFile = `cp ${quoteShellWord(join(REPOSITORY_ROOT, "package-lock.json"))} .`;
  return blocks
    .join("")
    .replace(/^(.*) # exit code: (\d+)$/gm, 'status=0; $1 || status=$?; test "$status" = $2')
    .replace(/^(.*) # prints: (.*)$/gm, 'test "$($1)" = "$2"')
    .replace(/^npm install/m, `${copyLockFile}\n$&`);
}

test("the tutorial's commands have the results that the page states", { timeout: 400_000 }, async () => {
  const home = createTemporaryDirectory();
  const sh = createShell(home, home);
  const source = await PACKAGE_SOURCES.tarball(home);
  let script = readTutorialScript();
  if (IS_EXHAUSTIVE) {
    onTestFinished(
      async () => void (existsSync(join(home, "site/.sandbox")) && (await sh("cd site; npx runbook sandbox down"))),
    );
  } else {
    // The tutorial needs only an API server, which starts much faster than the sandbox with Argo CD.
    await startControlPlane(home);
    script = script
      .replace(
        "npx runbook sandbox up",
        'mkdir .sandbox; cp "$KUBECONFIG" .sandbox/kubeconfig; touch .sandbox/activate',
      )
      .replace("npx runbook sandbox down", "");
  }
  const output = await sh(`export SOURCE=${quoteShellWord(source)} KUBECACHEDIR="$PWD/cache"; set -x\n${script}`);
  expect(output, "the preview shows both values").toMatch(/ConfigMap default\/banner[^]*Welcome.*Maintenance at noon/);
  expect(output, "the last assertion ran").toContain("test Open = Open");
});
