# yaml-language-server: $schema=../../stack.schema.json
# Serves every Ingress through HAProxy too. Change the phase to retire once DNS points at HAProxy.
config:
  runbooks:ingressCutovers:
    public:
      phase: parallel
      haproxyApplication: argocd/haproxy
      nginxApplications: [argocd/ingress-nginx]
      probes: [{ host: shop.example.com, path: /healthz }]
