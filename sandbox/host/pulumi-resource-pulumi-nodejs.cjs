#!/usr/bin/env node
// Test scaffolding: conda-forge's Pulumi lacks the launcher of dynamic providers. An upstream install has its own.
require("./readiness-probe.cjs");
require(require.resolve("@pulumi/pulumi/cmd/dynamic-provider", { paths: [process.cwd()] }));
