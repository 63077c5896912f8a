# yaml-language-server: $schema=../../stack.schema.json
# Turns auto-sync off for as long as the entry is in the stack.
config:
  runbooks:applicationPatches:
    freeze:
      application: argocd/billing
      autoSync: false
