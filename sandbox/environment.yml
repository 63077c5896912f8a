channels:
  - conda-forge
  - nodefaults
dependencies:
  - nodejs=26
  - pulumi-core=3.125.0
  - kubernetes-server=1.34.3
  - kubernetes-client=1.34.3
  - etcd=3.4.16
  - redis-server=8
  - argocd-cli=3.4.3
  - openssl=3
  - kubernetes-helm=3
  - actionlint=1.7
  - traefik=3.7
