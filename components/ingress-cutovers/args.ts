// Generated from the section's schema by `npm test -- --project unit test/docs --update`.
import type { Input } from "@pulumi/pulumi";

/** The arguments of `HAProxyIngress`, which are also the keys of an entry of `runbooks:ingressCutovers`. */
export interface HAProxyIngressArgs {
  /** `parallel` serves converted copies of the Ingresses while nginx runs. `retire` removes nginx. @default "parallel" */
  phase?: Input<"parallel" | "retire" | undefined>;
  /** The ingress class of the nginx controller to replace. @default "nginx" */
  nginxClass?: Input<string | undefined>;
  /** nginx's Argo CD Applications, as `namespace/name`. `retire` deletes them and their resources. */
  nginxApplications?: Input<string[] | undefined>;
  /** The ingress class of HAProxy. @default "haproxy" */
  haproxyClass?: Input<string | undefined>;
  /** HAProxy's Argo CD Application, as `namespace/name`. */
  haproxyApplication?: Input<string | undefined>;
  /** Installs this version of the haproxytech chart: as `haproxyApplication`, or else as a Helm release. */
  chartVersion?: Input<string | undefined>;
  /** The version of HAProxy's controller to convert for. Default: the tag of its image. */
  controllerVersion?: Input<string | undefined>;
  /** The chart's Helm values. */
  chartValues?: Input<Partial<Record<string, unknown>> | undefined>;
  /** The Helm repository. @default "https://haproxytech.github.io/helm-charts" */
  chartRepository?: Input<string | undefined>;
  /** The namespace to install the chart in. @default "haproxy-controller" */
  chartNamespace?: Input<string | undefined>;
  /** The AppProject, if this entry creates the Application. @default "default" */
  project?: Input<string | undefined>;
  /** The keys of findings that may take routes offline, by Ingress (`namespace/name`) or object (`Kind namespace/name`). */
  acceptOffline?: Input<Partial<Record<string, string[]>> | undefined>;
  /** The keys of findings that may leave routes without a protection, in the format of `acceptOffline`. */
  acceptUnprotected?: Input<Partial<Record<string, string[]>> | undefined>;
  /** The names of accepted differences in HAProxy's responses. `unverified` accepts that none can be compared. */
  acceptDifferences?: Input<string[] | undefined>;
  /** Names of AppProjects whose Applications may be synced even if their sync windows cannot be read. */
  acceptUnknownSyncWindows?: Input<string[] | undefined>;
  /** Retires nginx although externally managed Ingresses still have its class. Their copies keep serving. @default false */
  keepCopies?: Input<boolean | undefined>;
  /** Requests that HAProxy must answer before and after `retire`. */
  probes?: Input<Probes[] | undefined>;
  /** The address to probe. Default: HAProxy's load balancer. */
  probeAddress?: Input<string | undefined>;
  /** The addresses at which `retire` compares the two controllers. */
  verifyAddresses?: Input<VerifyAddresses | undefined>;
  /** The maximum requests per second to each controller. @default 1000 */
  verifyRate?: Input<number | undefined>;
  /** The DNS servers that resolve the Ingress hosts, as `ip` or `ip:port`. Default: the system resolver. */
  dnsServers?: Input<string[] | undefined>;
  /** Prevents a destroy from deleting the Helm release, or copies that may serve traffic. @default true */
  protect?: Input<boolean | undefined>;
  /** Timeout for the cutover. @default "20m" */
  timeout?: Input<string | undefined>;
  /** How long a probe may fail, or HAProxy's Application be Degraded. @default "1m" */
  patience?: Input<string | undefined>;
}

interface Probes {
  /** The Host header, and the name that TLS verifies. */
  host: string;
  /** The request path. @default "/" */
  path?: string;
  /** The expected status code. Redirects are not followed. @default 200 */
  status?: number;
  /** Uses HTTPS. @default true */
  tls?: boolean;
  /** The port. Default: 443 or 80, or its node port for a NodePort Service. */
  port?: number;
  /** A PEM file with the CAs to trust instead of the default ones. */
  caFile?: string;
}

interface VerifyAddresses {
  /** nginx's address, as for `ingress verify --old`. Default: its load balancer. */
  nginx?: string;
  /** HAProxy's address. Default: `probeAddress`, or its load balancer. */
  haproxy?: string;
}
