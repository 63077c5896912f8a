#!/bin/sh
# Runs a command in this checkout with the pinned tools on PATH, after installing and building what is out of date.
set -eu
tools=$(sh sandbox/tools.sh)
PATH="$tools:$PWD/node_modules/.bin:$PATH"

# Only the tests need the upstream providers.
for directory in . $([ "$1" != vitest ] || echo test/upstream); do
  locked=$(cksum <"$directory/package-lock.json")
  if [ "$locked" != "$(cat "$directory/node_modules/.installed" 2>/dev/null)" ]; then
    (cd "$directory" && npm ci --include=dev --ignore-scripts --no-audit --no-fund >&2)
    echo "$locked" >"$directory/node_modules/.installed"
  fi
done

# Prefer the Node that runs npm. The pinned build has no startup snapshot, so each process starts 70 ms later.
if "${npm_node_execpath:-false}" -e 'process.exit(parseInt(process.versions.node) >= 26 ? 0 : 1)'; then
  mkdir -p node_modules/.cache/bin
  ln -sf "$npm_node_execpath" node_modules/.cache/bin/node
  PATH="$PWD/node_modules/.cache/bin:$PATH"
fi

if [ ! -e dist/.built ] || [ -n "$(find automation components config integrations kubernetes lib operations pulumi reconciler sandbox sdk testing rolldown.config.ts package-lock.json -newer dist/.built)" ]; then
  rolldown -c >/dev/null
  touch dist/.built
fi
exec "$@"
