// The interface between the routing of a request and the rules in `rules/`, which run once its location is known.
import type { DataObject, Ingress } from "../../../kubernetes/kinds.ts";
import type { KubeObject } from "../../../kubernetes/objects.ts";
import type { ConversionFinding } from "./findings.ts";

/** nginx's `$uri` before any rewrite: decoded and normalized. */
export const URI_VARIABLE = "txn.rb_uri";
/** nginx's `$request_uri`: the path and the query as the client sent them. */
export const REQUEST_URI_VARIABLE = "txn.rb_request_uri";
/** nginx's `$host`: lower case, without the port and a trailing dot. */
export const HOST_VARIABLE = "txn.rb_host";

/** A rule of a backend snippet. The routing appends the condition that selects the location. */
export interface Directive {
  keyword: "http-request" | "http-response" | "http-after-response";
  action: string;
  /** All must hold. Each is an anonymous ACL, such as `!{ ssl_fc }`. */
  conditions?: string[];
}

export interface IngressContext {
  ingress: Ingress;
  /** The valid nginx annotations, without their prefix, over the defaults that nginx's ConfigMap sets for them. */
  nginx: Record<string, string>;
  /** The data of nginx's ConfigMap. Empty if that is not known. */
  settings: Record<string, string>;
  /** The HAProxy annotations that the Ingress already has, without their prefix. */
  haproxy: Record<string, string>;
  /** Whether nginx's ConfigMap is known, even if it is empty. */
  hasSettings?: boolean;
  haproxyClass: string;
  /** The version of HAProxy's controller, such as `3.0.1`, if that is known. */
  controllerVersion?: string;
  /** Whether nginx validates annotations. */
  isValidated: boolean;
  /** `name` is `name` or `namespace/name`. Returns `"unknown"` for an object that is not in the audited files. */
  getObject: (kind: "Secret" | "ConfigMap" | "Service", name: string) => DataObject | undefined | "unknown";
}

export interface LocationContext extends IngressContext {
  /** The path of nginx's location. */
  path: string;
  /** The location is `~* "^path"`. */
  isRegex: boolean;
  /** nginx has a certificate for the host, possibly its default one. */
  hasCertificate: boolean;
  /** The `server-snippet` of the host, from any of its Ingresses. */
  serverSnippet?: string;
}

export interface RuleSet {
  directives: Directive[];
  /** What is denied while the directives are not loaded: all requests, or those over plain HTTP. */
  guard?: "always" | "http";
}

export interface LocationRules extends RuleSet {
  /** The directives answer every request, so the Service need not exist. */
  isTerminal?: boolean;
}

export interface SnippetLocation extends RuleSet {
  modifier: "" | "=" | "^~" | "~" | "~*";
  path: string;
}

/** A `server-snippet`. Its `directives` run before the location is selected. Its `locations` have no upstream. */
export interface ServerRules extends RuleSet {
  locations: SnippetLocation[];
}

/** What does not depend on the location. */
export interface IngressRules {
  /** HAProxy annotations, without their prefix. */
  annotations: Record<string, string>;
  /** Lines for each backend of the Ingress. Other Ingresses may share the backend, and repeat the lines. */
  backendLines: string[];
  generatedObjects: KubeObject[];
  findings: ConversionFinding[];
  /** Remarks that are no difference, such as an annotation that had no effect. */
  notes: string[];
}

/** The additions to the controller's configuration. */
export interface RulesConfig {
  globalLines: string[];
  frontendLines: string[];
  files: Record<string, string>;
}
