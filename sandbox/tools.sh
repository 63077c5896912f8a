#!/bin/sh
# Installs the pinned tools into a per-user cache, once, and prints their directory.
# A shell script, because Node is one of the tools.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
pins=$(cat "$here/environment.yml" "$here"/host/* | cksum | cut -d ' ' -f 1)
prefix="${XDG_CACHE_HOME:-$HOME/.cache}/pulumi-runbooks/tools-$pins"

if [ ! -e "$prefix/complete" ]; then
  installer=$(command -v micromamba || command -v mamba || command -v conda) || {
    echo "The pinned tools need micromamba, mamba or conda: see https://mamba.readthedocs.io to install one." >&2
    exit 1
  }
  echo "Installing the pinned tools into $prefix" >&2
  rm -rf "$prefix"
  "$installer" env create --yes --quiet --prefix "$prefix" --file "$here/environment.yml" >&2
  # The links keep the .cjs extension in effect. Without it, a package.json above the cache sets the module format.
  mkdir "$prefix/host"
  install -m 755 "$here"/host/*.cjs "$prefix/host"
  for launcher in pulumi-language-nodejs pulumi-resource-pulumi-nodejs; do
    ln -s "../host/$launcher.cjs" "$prefix/bin/$launcher"
  done
  touch "$prefix/complete"
fi
echo "$prefix/bin"
