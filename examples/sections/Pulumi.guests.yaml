# yaml-language-server: $schema=../../stack.schema.json
# Two guests on a libvirt hypervisor.
config:
  runbooks:guests:
    lab:
      uri: qemu+ssh://root@hypervisor.example.com/system
      image: { file: images/debian.qcow2 }
      domains:
        build: { cpus: 4, memory: 8GiB, disk: 40GiB }
        cache: { address: 192.168.122.20 }
