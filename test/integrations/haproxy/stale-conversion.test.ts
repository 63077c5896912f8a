// Changes to the cluster after an Ingress was converted in place.
import { expect, test } from "vitest";
import { createIngressPatch } from "../../../components/ingress-cutovers/copies.ts";
import { convertIngresses, ORIGINAL_ANNOTATION } from "../../../integrations/haproxy/conversion/ingresses.ts";
import { NGINX_PREFIX } from "../../../integrations/ingress-nginx/annotations.ts";
import { buildNginxIngress } from "../../../sandbox/ingress.ts";

const OPTIONS = { haproxyClass: "haproxy", acceptOffline: {}, acceptUnprotected: {}, controllerVersion: "3.2.1" };
const BASIC_AUTH = { "auth-type": "basic", "auth-secret": "users" };
const ALLOW_LIST = { "whitelist-source-range": "10.0.0.1" };
const USERS = { data: { auth: btoa(`ann:$5$salt$${"a".repeat(43)}`) } };

/** Converts an Ingress with `annotations`, applies the given changes, and returns the findings of the next audit. */
function listLaterFindings(annotations, { added = {}, spec, deletedKind, ...options } = {}) {
  const ingress = buildNginxIngress("shop/web", "nginx", "web.test", annotations);
  const input = {
    ingresses: [ingress],
    migrated: [],
    getObject: ({ kind }) => (kind === "Secret" ? USERS : undefined),
  };
  const [{ converted, generatedObjects }] = convertIngresses(input, OPTIONS).ingresses;
  converted.metadata.annotations[ORIGINAL_ANNOTATION] = JSON.stringify(createIngressPatch(converted, ingress));
  for (const [name, value] of Object.entries(added)) converted.metadata.annotations[NGINX_PREFIX + name] = value;
  Object.assign(converted.spec, spec);

  const remaining = generatedObjects.filter(({ kind }) => kind !== deletedKind);
  const migrated = [converted, ...remaining.filter(({ kind }) => kind === "Ingress")];
  const getObject = ({ name }) => remaining.find(({ metadata }) => metadata.name === name);
  const { ingresses } = convertIngresses({ ingresses: [], migrated, getObject }, { ...OPTIONS, ...options });
  return ingresses.flatMap(({ findings }) => findings.map(({ key, risk }) => `${key} ${risk}`));
}

test.for([
  ["no change", BASIC_AUTH, {}, []],
  ["a patch release", BASIC_AUTH, { controllerVersion: "3.2.22" }, []],
  ["the converted protection, applied again", ALLOW_LIST, { added: ALLOW_LIST }, []],
  ["a new protection", {}, { added: ALLOW_LIST }, ["whitelist-source-range unprotected"]],
  [
    "a changed protection",
    ALLOW_LIST,
    { added: { "whitelist-source-range": "10.0.0.2" } },
    ["whitelist-source-range unprotected"],
  ],
  [
    "a remaining default backend",
    ALLOW_LIST,
    { spec: { defaultBackend: { service: { name: "web" } } } },
    ["default-backend unprotected"],
  ],
  ["a deleted user list", BASIC_AUTH, { deletedKind: "Ingress" }, ["generated offline"]],
  [
    "a deleted Service",
    { "permanent-redirect": "https://example.org/" },
    { deletedKind: "Service" },
    ["generated offline"],
  ],
  ["a controller without snippets", ALLOW_LIST, { controllerVersion: "3.4.0" }, ["controller-version offline"]],
  ["a controller that renames user lists", BASIC_AUTH, { controllerVersion: "3.2.23" }, ["controller-version offline"]],
])("the audit of a converted Ingress after %s", ([, annotations, changes, expected]) => {
  expect(listLaterFindings(annotations, changes)).toEqual(expected);
});
