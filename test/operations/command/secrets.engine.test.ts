import { expect, test } from "vitest";
import { CONFIG_MAP } from "../../../kubernetes/kinds.ts";
import { useKubeletSandbox } from "../../support/kubelet.ts";
import { buildProcedure } from "../../support/procedure-steps.ts";
import { createProject } from "../../support/project.ts";
import { buildStackConfig } from "../../support/sandbox.ts";

const PASSWORD = "marker-of-a-password";

const { getSandbox, getKubelet, getPath, readLines, startPod } = useKubeletSandbox();

test("a secret reaches exec and command, and no output, record or state", async () => {
  await startPod("db");
  // The engine would not mask the secret in upper case.
  const run = `echo "$PASSWORD" >>${getPath("received")}; echo "$PASSWORD" | tr a-z A-Z`;
  const steps = [{ exec: { namespace: "shop", name: "db", run } }, { command: { run: `${run}; exit 3` } }];
  const project = createProject(buildStackConfig(getSandbox(), buildProcedure("rotate", steps)));
  await project.runbook("preview");
  for (const step of ["steps[0].exec", "steps[1].command"])
    await project.pulumi(
      "config",
      "set",
      "--secret",
      "--path",
      `runbooks:procedures.rotate.${step}.env.PASSWORD`,
      PASSWORD,
    );

  const { code, output } = await project.runbook("up", "--yes");
  expect([code, output]).toEqual([1, expect.stringContaining("command/failed")]);
  expect(readLines("received")).toEqual([PASSWORD, PASSWORD]);
  const records = JSON.stringify((await getSandbox().client.list(CONFIG_MAP)).items);
  const texts = [output, records, project.readBackendText(), ...getKubelet().requestUrls];
  expect(texts.join().toLowerCase()).not.toContain(PASSWORD);
});
