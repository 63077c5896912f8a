// Prints the results, and appends each to the JSON Lines file of `--output`.
import { appendFileSync, mkdirSync } from "node:fs";
import { dirname } from "node:path";
import { settings } from "./settings.ts";
import { TARGETS } from "./targets.ts";

export interface Sample {
  seconds: number;
  /** The run timed out, so `seconds` is a lower bound. */
  wasStopped?: boolean;
  /** The time from the start until the API server received the first change. */
  firstWriteSeconds?: number;
  note?: string;
}

export interface CandidateResult {
  name: string;
  isBaseline: boolean;
  samples: Sample[];
}

export function getPercentile(samples: number[], fraction = 0.5): number {
  return samples.toSorted((a, b) => a - b)[Math.ceil(samples.length * fraction) - 1] ?? NaN;
}

export function appendRecord(type: "machine" | "sample" | "median" | "target" | "error", fields: object): void {
  const record = { type, time: new Date().toISOString(), latencyMs: settings.latency, ...fields };
  mkdirSync(dirname(settings.output), { recursive: true });
  appendFileSync(settings.output, `${JSON.stringify(record)}\n`);
}

/** Each ratio is the time of a candidate divided by the time of a baseline. */
export function reportComparison(title: string, results: CandidateResult[]): void {
  if (results.length > 0) console.log(`\n${title}`);
  for (const { name, isBaseline, samples } of results) {
    const [seconds, firstWriteSeconds] = [getMedian(samples), getMedian(samples, "firstWriteSeconds")];
    const ratios = results
      .filter((baseline) => !isBaseline && baseline.isBaseline)
      .map((baseline) => {
        const ratio = (seconds / getMedian(baseline.samples)).toFixed(2);
        return `${baseline.samples[0]?.wasStopped ? "under " : ""}${ratio}x ${baseline.name}`;
      });
    const median = `${samples[0]?.wasStopped ? "stopped after " : ""}${formatSeconds(seconds)} s`;
    const times = samples.map((sample) => formatSeconds(sample.seconds)).join(" ");
    const firstWrite = firstWriteSeconds ? [`first write after ${formatSeconds(firstWriteSeconds)} s`] : [];
    const notes = new Set(samples.flatMap(({ note }) => note ?? []));
    console.log(`  ${name}: ${[`${median} (${times})`, ...firstWrite, ...ratios, ...notes].join("; ")}`);
    appendRecord("median", { title, candidate: name, seconds, firstWriteSeconds, runCount: samples.length });
  }
  reportTargets(title, results);
}

function reportTargets(title: string, results: CandidateResult[]): void {
  const getSamples = (candidate: string): Sample[] => results.find(({ name }) => name === candidate)?.samples ?? [];
  for (const target of TARGETS.filter((candidate) => candidate.title === title)) {
    const { baseline, maxRatio, isFirstWrite } = target;
    const seconds = getMedian(getSamples("runbook"), isFirstWrite ? "firstWriteSeconds" : "seconds");
    const ratio = seconds / getMedian(getSamples(baseline));
    if (Number.isNaN(ratio)) continue;
    const isMet = ratio <= maxRatio;
    const measured = `${isFirstWrite ? "first write " : ""}${ratio.toFixed(2)}x ${baseline}`;
    console.log(`  Target ${isMet ? "met" : "missed"}: ${measured}, at most ${maxRatio}x`);
    appendRecord("target", { ...target, ratio, isMet });
  }
}

function getMedian(samples: Sample[], metric: "seconds" | "firstWriteSeconds" = "seconds"): number {
  return getPercentile(samples.flatMap((sample) => sample[metric] ?? []));
}

function formatSeconds(seconds: number): string {
  return seconds.toFixed(seconds < 1 ? 3 : seconds < 10 ? 2 : 1);
}
