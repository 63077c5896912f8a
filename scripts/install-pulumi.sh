#!/bin/sh
# Builds a current Pulumi engine into the per-user cache, once, and prints its directory. Needs Go.
set -eu
version=v3.277.0
package=github.com/pulumi/pulumi/pkg/v3/cmd/pulumi
directory="${XDG_CACHE_HOME:-$HOME/.cache}/pulumi-runbooks/pulumi-$version"

if [ ! -e "$directory/complete" ]; then
  echo "Building Pulumi $version in $directory" >&2
  rm -rf "$directory"
  mkdir -p "$directory"
  cd "$directory"
  # go install rejects the module for its replace directives. They do not apply to a tool of another module.
  go mod init engine
  go get -tool "$package@$version"
  go build -buildvcs=false -o bin/pulumi \
    -ldflags "-s -w -X github.com/pulumi/pulumi/sdk/v3/go/common/version.Version=$version" "$package"
  touch complete
fi
echo "$directory/bin"
