# yaml-language-server: $schema=../../stack.schema.json
# Syncs a tree of Argo CD Applications, and repairs what blocks it.
config:
  runbooks:applications:
    platform:
      root: argocd/root-app
      ignore: [playground]
      neverReplace: [billing/migrate]
