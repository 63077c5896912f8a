import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/** fix-ha-proxy.sh writes under /tmp/argo-cd, which needs no root. */
const SUDO = `exec "$@"`;

/** The sandbox's boot host has no DNS record, so this stub translates the script's wget options to curl. */
const WGET = `
trust=--insecure
while [ $# -gt 0 ]; do
  case $1 in
    --ca-certificate=*) trust="--cacert \${1#*=}" ;;
    https://*) url=$1 ;;
    -O) shift; output=$1 ;;
  esac
  shift
done
authority=\${url#https://}; authority=\${authority%%/*}
exec curl --silent --fail --noproxy '*' --max-time 30 $trust --resolve "$authority:127.0.0.1" --output "$output" "$url"`;

/** Writes stubs of the programs that fix-ha-proxy.sh needs and the sandbox lacks, and returns their directory. */
export function writeStubs(directory: string): string {
  // If either program is missing, the script ignores the error and waits forever.
  for (const program of ["curl", "jq"]) execFileSync(program, ["--version"]);
  mkdirSync(directory);
  for (const [name, body] of Object.entries({ sudo: SUDO, wget: WGET }))
    writeFileSync(join(directory, name), `#!/bin/sh\n${body}\n`, { mode: 0o755 });
  return directory;
}
