import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import type { Manifest } from "./manifests.ts";

/** A local Git repository with a directory of manifests per Application, a tag per release, and `main` at the last tag. */
export class Repository {
  readonly #directory: string;

  constructor(directory: string) {
    this.#directory = directory;
    mkdirSync(directory, { recursive: true });
    this.#runGit("init", "--initial-branch=main");
  }

  get url(): string {
    return pathToFileURL(this.#directory).href;
  }

  commit(tag: string, directories: Record<string, Manifest[]>): void {
    this.#runGit("rm", "-r", "--ignore-unmatch", ".");
    for (const [name, manifests] of Object.entries(directories)) {
      mkdirSync(join(this.#directory, name));
      writeFileSync(
        join(this.#directory, name, "all.yaml"),
        manifests.map((item) => `---\n${JSON.stringify(item)}\n`).join(""),
      );
    }
    this.#runGit("add", ".");
    const commit = this.#runGit("commit-tree", "-m", tag, this.#runGit("write-tree"));
    for (const ref of [`refs/tags/${tag}`, "refs/heads/main"]) this.#runGit("update-ref", ref, commit);
  }

  #runGit(...args: string[]): string {
    const identity = ["-c", "user.name=sandbox", "-c", "user.email=sandbox@sandbox.test"];
    // With a fixed date and no parent, the same manifests always produce the same commit.
    const date = "2026-01-01T00:00:00Z";
    const env = { PATH: process.env.PATH, GIT_CONFIG_NOSYSTEM: "1", GIT_AUTHOR_DATE: date, GIT_COMMITTER_DATE: date };
    return execFileSync("git", [...identity, ...args], {
      cwd: this.#directory,
      env,
      stdio: "pipe",
      encoding: "utf8",
    }).trim();
  }
}
