// Generated from the section's schema by `npm test -- --project unit test/docs --update`.
import type { Input } from "@pulumi/pulumi";

/** The arguments of `EdgeUpgrade`, which are also the keys of an entry of `runbooks:edgeUpgrade`. */
export interface EdgeUpgradeArgs {
  /** The namespace of the Applications. Default: `TARGET_ENV`. */
  targetEnv?: Input<string | undefined>;
  /** The domain, with `:port` unless that is 443. Default: `CLUSTER_FQDN`. */
  clusterFqdn?: Input<string | undefined>;
  /** A dotenv file with `TARGET_ENV` and `CLUSTER_FQDN`, which takes precedence over the environment. It is never executed. */
  envFile?: Input<string | undefined>;
  /** The output directory for `Full_server.crt`, `db.der` and `signed_ipxe.efi`. If unset, the files are only verified. */
  artifactsDir?: Input<string | undefined>;
  /** Scale Kyverno to zero while it blocks a policy's deletion. No policy is enforced meanwhile. @default false */
  allowAdmissionPause?: Input<boolean | undefined>;
  /** Ingresses, as `namespace/name`, that may lose their controller. */
  acceptOffline?: Input<string[] | undefined>;
  /** Allow a sync to prune the volumes, claims, Namespaces and CRDs that the plan lists. @default false */
  allowDataLoss?: Input<boolean | undefined>;
  /** Names of AppProjects whose Applications may be synced even if their sync windows cannot be read. */
  acceptUnknownSyncWindows?: Input<string[] | undefined>;
  /** Jobs, as `namespace/name`, that must not run again. The run fails if such a Job blocks a sync. */
  neverReplace?: Input<string[] | undefined>;
  /** Timeout for each of the three steps. @default "60m" */
  timeout?: Input<string | undefined>;
  /** Timeout for an Application that is Degraded or has an error that the run cannot repair. @default "15m" */
  patience?: Input<string | undefined>;
  /** The name of the app-of-apps. @default "root-app" */
  rootApplication?: Input<string | undefined>;
  /** The Applications to delete, with the objects that they own. @default ["ingress-nginx","nginx-ingress-pxe-boots"] */
  retiredApplications?: Input<string[] | undefined>;
  /** The Application that deploys HAProxy. @default "ingress-haproxy" */
  haproxyApplication?: Input<string | undefined>;
  /** The namespace of both ingress controllers. @default "orch-boots" */
  ingressNamespace?: Input<string | undefined>;
  /** The ingress class that nginx serves. @default "nginx" */
  ingressClass?: Input<string | undefined>;
  /** The name of nginx's ValidatingWebhookConfiguration. @default "ingress-nginx-admission" */
  admissionWebhook?: Input<string | undefined>;
  /** The ClusterPolicies to delete once no Application declares them. @default ["restart-mps-deployment-on-secret-change","restart-rps-deployment-on-secret-change"] */
  retiredPolicies?: Input<string[] | undefined>;
  /** The Deployment of Kyverno's admission controller. @default "kyverno/kyverno-admission-controller" */
  admissionDeployment?: Input<string | undefined>;
  /** The host that devices boot from. Default: `tinkerbell-haproxy.DOMAIN`. */
  bootHost?: Input<string | undefined>;
  /** The address to connect to, without DNS or a proxy. TLS is still verified against `bootHost`. */
  bootAddress?: Input<string | undefined>;
  /** The TLS Secret whose certificate devices have enrolled. @default "orch-boots/tls-boots" */
  bootSecret?: Input<string | undefined>;
  /** The Secret from which DKAM reads that certificate. @default "orch-infra/boots-ca-cert" */
  bootSecretCopy?: Input<string | undefined>;
  /** The Deployments to restart once per upgrade, by name or by the pod label `app.kubernetes.io/name`. @default ["orch-infra/os-resource-manager","orch-infra/dkam"] */
  restarts?: Input<string[] | undefined>;
}
