# yaml-language-server: $schema=../../stack.schema.json
# Reboots the workers one at a time. docs/drain.md explains each key.
config:
  runbooks:procedures:
    reboot:
      token: kernel-6.12
      forEach: { kind: Node, selector: pool=workers, maxUnavailable: 1 }
      overrides:
        - drain: { node: "${item.name}", surge: true }
      steps:
        - command: { run: 'ssh "$ITEM_NAME" sudo systemctl --no-block reboot', idempotent: true }
        - wait: { objects: [{ kind: Node, name: "${item.name}", changed: .status.nodeInfo.bootID }] }
        - wait: { objects: [{ kind: Node, name: "${item.name}", for: condition=Ready }] }
      # A Node that does not come back stays cordoned.
      onFailure: keep
