# yaml-language-server: $schema=../../stack.schema.json
# Runs local and remote commands. Requires npm install @pulumi/command.
config:
  runbooks:commands:
    snapshot:
      run: etcdctl snapshot save "/var/backups/before-$RELEASE.db"
      env: { RELEASE: v2 }
      ssh:
        host: controller-1.example.com
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA # From ssh-keyscan
    smoke-test:
      after: [commands.snapshot]
      run: kubectl --namespace shop exec deploy/web -- ./smoke-test
      triggers: [v2]
