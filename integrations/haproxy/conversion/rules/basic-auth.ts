// Converts basic authentication. The password hashes go only into a Secret, from which the controller makes a userlist.
import type { DataObject } from "../../../../kubernetes/kinds.ts";
import type { KubeObject } from "../../../../kubernetes/objects.ts";
import { formatCount } from "../../../../lib/text.ts";
import type { IngressContext } from "../contract.ts";
import type { AccessCheck } from "./access.ts";
import type { RuleBuilder } from "./builder.ts";
import { escapeFormat, quoteWord } from "./escape.ts";
import { buildMetadata, buildSecret, getGeneratedName, OBJECT_REFERENCE } from "./generated-objects.ts";
import { addError } from "./responses.ts";

/** The hashes that crypt(3) reads. `$apr1$`, `{SHA}` and `{PLAIN}` are specific to Apache and nginx. */
const CRYPT_HASH = /^(\$(1|2[aby]|5|6)\$[\w$./=+-]+|[./\w]{13})$/;
/** A user's name is a key of the Secret. */
const USER_NAME = /^(?!\.$|\.\.)[\w.-]{1,253}$/;
/** nginx rejects a longer word. */
const MAX_REALM_LENGTH = 4096;
const SUFFIX = "users";

/** Without `secretName`, no user can log in. */
interface Credentials {
  secretName?: string;
  generatedSecret?: DataObject;
}

/** A Secret in `haproxy.org/auth-secret` replaces nginx's, and has one key for each user. */
export function getAuthSecretName({ nginx, haproxy }: Pick<IngressContext, "nginx" | "haproxy">): string | undefined {
  return nginx["auth-type"] && (haproxy["auth-secret"] ?? nginx["auth-secret"])?.match(OBJECT_REFERENCE)?.[0];
}

function listUsers({ data = {} }: DataObject, isMap: boolean): Map<string, string> {
  const decode = (value = ""): string => Buffer.from(value, "base64").toString();
  if (isMap) return new Map(Object.entries(data).map(([user, hash]) => [user, decode(hash).replace(/\n$/, "")]));
  const users = new Map<string, string>();
  for (const line of decode(data.auth).split(/\r?\n/)) {
    const [user = "", hash] = line.split(":");
    // nginx uses the first line of a user.
    if (hash !== undefined && !user.startsWith("#")) users.getOrInsert(user, hash);
  }
  return users;
}

function readCredentials(builder: RuleBuilder): Credentials {
  const { nginx, haproxy, ingress, getObject } = builder.context;
  const name = getAuthSecretName(builder.context);
  const secret = name ? getObject("Secret", name) : undefined;
  const isMap = "auth-secret" in haproxy || nginx["auth-secret-type"] === "auth-map";
  const reportLockout = (reason: string): void => builder.report("auth-type", "offline", reason);
  if (!secret) {
    reportLockout("auth-secret names no existing Secret, so all requests get 503");
    return {};
  }
  if (secret === "unknown") {
    const effect = isMap
      ? "its hashes were not checked"
      : "its htpasswd file was not converted, and all requests get 503";
    reportLockout(`Secret ${name} is not in the input, so ${effect}; add the Secret to the input`);
    return isMap ? { secretName: name } : {};
  }
  const users = [...listUsers(secret, isMap)];
  const usable = users.filter(([user, hash]) => USER_NAME.test(user) && CRYPT_HASH.test(hash));
  if (users.length === 0) reportLockout(`Secret ${name} has no user`);
  if (usable.length < users.length)
    reportLockout(
      `Secret ${name} locks out ${formatCount(users.length - usable.length, "user")}: HAProxy needs a hash that crypt(3) reads (htpasswd -B or -5, not $apr1$), and a name of letters, digits and "._-"`,
    );
  if (usable.length === 0) return {};
  if (isMap && usable.length === users.length) return { secretName: name };
  const data = Object.fromEntries(usable.map(([user, hash]) => [user, Buffer.from(hash).toString("base64")]));
  const generatedSecret = buildSecret(ingress, SUFFIX, data);
  return { secretName: generatedSecret.metadata.name, generatedSecret };
}

/**
 * The controller's own rule would ask for a password before the HTTPS redirect, and on the raw path. The annotations
 * therefore go on an Ingress without a route, whose only effect is the userlist.
 */
function buildUserListIngress({ ingress, haproxyClass }: IngressContext, secretName: string): KubeObject {
  const metadata = buildMetadata(ingress, SUFFIX, {
    "haproxy.org/auth-type": "basic-auth",
    "haproxy.org/auth-secret": secretName,
  });
  const backend = { service: { name: "pulumi-runbooks-no-service", port: { number: 80 } } };
  const rule = {
    host: `${metadata.name}.${metadata.namespace}.invalid`,
    http: { paths: [{ path: "/", pathType: "Exact", backend }] },
  };
  const spec = { ingressClassName: haproxyClass, rules: [rule] };
  return { apiVersion: "networking.k8s.io/v1", kind: "Ingress", metadata, spec } as KubeObject;
}

/** What the controller writes between the namespace and the Ingress in the name of a user list. */
export function getUserListSeparator(controllerVersion = ""): string {
  const [major = 0, minor = 0, patch = Infinity] = controllerVersion.match(/\d+/g)?.map(Number) ?? [];
  return major === 3 && minor === 2 && patch >= 23 ? "_" : "-";
}

function getUserListName({ ingress, controllerVersion }: IngressContext): string {
  return `${ingress.metadata.namespace}${getUserListSeparator(controllerVersion)}${getGeneratedName(ingress, SUFFIX)}`;
}

/** `addSignIn` replaces the challenge, as `auth-signin` does for every 401 that nginx generates. */
export function createBasicAuthCheck(
  builder: RuleBuilder,
  addSignIn?: (...conditions: string[]) => void,
): AccessCheck | undefined {
  const { nginx } = builder.context;
  if (!nginx["auth-type"]) return undefined;
  if (nginx["auth-type"] !== "basic") {
    builder.report("auth-type", "unprotected", "HAProxy supports only basic authentication");
    return undefined;
  }
  const { secretName, generatedSecret } = readCredentials(builder);
  if (!secretName) {
    builder.guard = "always";
    addError(builder, 503);
    return undefined;
  }
  builder.generatedObjects.push(
    ...(generatedSecret ? [generatedSecret] : []),
    buildUserListIngress(builder.context, secretName),
  );
  const realm = nginx["auth-realm"]?.replace(/[^ -~]/g, "").slice(0, MAX_REALM_LENGTH) ?? "";
  // nginx reads this realm as the keyword that disables authentication.
  if (realm === "off") return undefined;
  const challenge = `return status 401 hdr www-authenticate ${quoteWord(escapeFormat(`Basic realm="${realm}"`))}`;
  return () => {
    // One evaluation, because each computes the hash.
    builder.addRequestRule(`set-var(txn.rb_is_user) ${quoteWord(`http_auth(${getUserListName(builder.context)})`)}`);
    const isAllowed = "{ var(txn.rb_is_user) -m bool }";
    const addChallenge = addSignIn ?? ((...conditions): void => builder.addFinalRule(challenge, ...conditions));
    return { isAllowed, isUnauthorized: `!${isAllowed}`, addChallenge };
  };
}
