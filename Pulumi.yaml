name: runbooks
description: Cluster runbooks as desired state
main: index.ts
runtime:
  name: nodejs
  options:
    typescript: false # Node strips the types itself, and starts faster than ts-node.
