// `runbook doctor`: prints the root causes of a stuck Argo CD, and a stack file that repairs them.
import { resolve } from "node:path";
import { dump } from "js-yaml";
import { diagnoseApplications, type Finding } from "../../components/applications/diagnosis.ts";
import { Client } from "../../kubernetes/client.ts";
import type { Connection } from "../../kubernetes/kubeconfig.ts";
import { ObjectCache } from "../../kubernetes/object-cache.ts";
import { formatList } from "../../lib/text.ts";

interface DoctorFlags extends Connection {
  json?: boolean;
  detailedExitCode?: boolean;
}

export async function runDoctor({ json, detailedExitCode, kubeconfig, context }: DoctorFlags): Promise<number> {
  const client = await Client.connect({ kubeconfig, context });
  const { applications, findings, warnings } = await diagnoseApplications(new ObjectCache(client));
  const config = renderStackFile(findings, { kubeconfig: kubeconfig && resolve(kubeconfig), context });
  const conclusion = findings.length > 0 ? "root causes, most blocking first." : "nothing is stuck.";
  const paragraphs = [
    `${applications} Applications at ${client.server}: ${conclusion}`,
    ...findings.map(formatFinding),
    ...warnings.map((warning) => `Warning: ${warning}`),
  ];
  if (config) paragraphs.push("This stack file has the repairs. Review each opt-in before you uncomment it.", config);
  console.log(json ? JSON.stringify({ applications, findings, warnings, config }, null, 2) : paragraphs.join("\n\n"));
  return detailedExitCode && findings.length > 0 ? 2 : 0;
}

function formatFinding({ topic, chain, blocks, next }: Finding, index: number): string {
  return [
    `${index + 1}. [${topic}] ${chain}`,
    ...(blocks.length > 0 ? [`Blocks ${blocks.length}: ${formatList(blocks, 5)}`] : []),
    ...(next ? [`Next: ${next}`] : []),
  ].join("\n   ");
}

function renderStackFile(findings: Finding[], connection: Connection): string | undefined {
  // The arguments in `optIn` discard something, and are therefore commented out.
  const sections = new Map<string, Map<string, { args: object; optIn: object }>>();
  const addEntry = (section: string, object: string, args: object, optIn: object = {}): void => {
    const entries = sections.getOrInsert(section, new Map());
    const name = object.toLowerCase().replace(/\W+/g, "-");
    entries.set(name, { args, optIn: { ...entries.get(name)?.optIn, ...optIn } });
  };
  for (const { object, roots, optIn, entry } of findings) {
    if (entry) addEntry(entry.section, object, entry.args, entry.optIn);
    for (const root of roots) addEntry("applications", root, { root }, optIn);
  }
  // Any `up` restores an abandoned override, so that repair needs only the `cluster` section.
  if (sections.size === 0 && findings.every(({ topic }) => topic !== "hold")) return undefined;

  const lines = [...sections].flatMap(([section, entries]) => [
    `  runbooks:${section}:`,
    ...[...entries].flatMap(([name, { args, optIn }]) =>
      // An entry that consists of opt-ins is commented out as a whole.
      Object.keys(args).length === 0
        ? [`    # ${name}:`, ...toYamlLines(optIn, "    #   ")]
        : [`    ${name}:`, ...toYamlLines(args, "      "), ...toYamlLines(optIn, "      # ")],
    ),
  ]);
  return ["config:", `  runbooks:cluster: ${JSON.stringify(connection)}`, ...lines].join("\n");
}

function toYamlLines(value: object, prefix: string): string[] {
  const yaml = dump(value, { noRefs: true, flowLevel: 1, lineWidth: -1 }).trimEnd();
  return yaml === "{}" ? [] : yaml.split("\n").map((line) => prefix + line);
}
