# yaml-language-server: $schema=../../stack.schema.json
# An OKD cluster on this machine. With cluster: { from: okd }, other sections use that cluster.
config:
  runbooks:okd:
    name: lab
    baseDomain: example.com
    network: { cidr: 10.0.0.0/24 }
    bootstrap: { address: 10.0.0.9 }
    controllers:
      controller-1: { address: 10.0.0.11 }
      controller-2: { address: 10.0.0.12 }
      controller-3: { address: 10.0.0.13 }
    computes:
      compute-1: { address: 10.0.0.21 }
