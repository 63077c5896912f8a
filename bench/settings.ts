// The command line of `npm run bench`.
import { resolve } from "node:path";
import { Argument, Command, InvalidArgumentError } from "commander";

const JOB_NAMES = [
  "start",
  "preview",
  "edge",
  "objects",
  "entries",
  "applications",
  "procedures",
  "history",
  "extensions",
  "diagnosis",
  "verify",
  "wait",
  "drain",
  "ironic",
  "fleet",
  "guests",
  "okd",
  "rollout",
  "requests",
  "coverage",
] as const;

export type JobName = (typeof JOB_NAMES)[number];

const SCALES_BY_SIZE = new Map([
  ["usual", 1],
  ["large", 10],
]);

interface Settings {
  /** The multiples of each job's usual size. */
  size?: number[];
  runs: number;
  /** The number of runs of a candidate whose first run exceeds `SLOW_SECONDS`. */
  slowRuns?: number;
  only: RegExp;
  candidates?: string[];
  targets?: boolean;
  /** The round-trip time to the API server, in milliseconds. */
  latency: number;
  output: string;
  script?: string;
  manifests?: string;
  auditObjects?: boolean;
  verbose?: boolean;
}

export const SLOW_SECONDS = 25;

function parseInteger(text: string, minimum = 1): number {
  if (/^\d+$/.test(text) && Number(text) >= minimum) return Number(text);
  throw new InvalidArgumentError(`Expected an integer of at least ${minimum}.`);
}

const parseSizes = (text: string): number[] =>
  text.split(",").map((size) => SCALES_BY_SIZE.get(size) ?? parseInteger(size));
const resolvePath = (path: string): string => resolve(process.env.INIT_CWD ?? ".", path);

const command = new Command("npm run bench --")
  .addArgument(new Argument("[jobs...]", "default: all").choices(JOB_NAMES))
  .option("--targets", "run only runbook and the baseline of each target, at the target's size")
  .option("--size <sizes>", "usual, large, or a multiple of the usual size (default: usual,large)", parseSizes)
  .option("--runs <number>", "the number of runs of each candidate", (text) => parseInteger(text), 5)
  .option("--slow-runs <number>", `the same for a candidate slower than ${SLOW_SECONDS} s`, (text) =>
    parseInteger(text),
  )
  .option("--candidates <names>", "run only candidates whose name starts with one of these", (text) => text.split(","))
  .option("--only <pattern>", 'run only candidates whose "TITLE: NAME" matches', (text) => new RegExp(text), /./)
  .option("--latency <ms>", "the round-trip time to the API server", (text) => parseInteger(text, 0), 0)
  .option("--output <file>", "the JSON Lines file to append the results to", resolvePath, "bench/results.jsonl")
  .option("--script <file>", "the path of fix-ha-proxy.sh", resolvePath)
  .option("--manifests <directory>", "the Ingress manifests of the job coverage", resolvePath)
  .option("--audit-objects", "in the job coverage, also audit the Services, the Secrets and nginx's controller")
  .option("--verbose", "print the output of each run, with timestamps")
  .parse();

export const settings: Readonly<Settings> = command.opts<Settings>();
export const selectedJobs = command.args.length > 0 ? (command.args as JobName[]) : JOB_NAMES;
