# yaml-language-server: $schema=../../stack.schema.json
name: runbooks
description: Cluster runbooks as desired state
main: index.ts
runtime:
  name: nodejs
  options:
    typescript: false # Node strips the types itself, and starts faster than ts-node.
config:
  # Defaults for the sections that a stack file contains. Defaults enable no section.
  runbooks:defaults:
    value:
      edgeUpgrade:
        timeout: 60m
