# yaml-language-server: $schema=../../stack.schema.json
# Removes admission webhooks whose Service no longer exists.
config:
  runbooks:webhookRemovals:
    orphans:
      orphaned: true
