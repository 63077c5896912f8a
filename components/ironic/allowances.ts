// Which values of a write an approved plan binds, and which values it leaves to an allowance.
import type { MergePatch } from "../../kubernetes/objects.ts";
import { findStaleStatus, findUnmetCondition } from "../../kubernetes/status/compute.ts";
import { flattenFields, formatFieldPath, isEmptyMap } from "../../lib/field-path.ts";
import { computeDigest } from "../../reconciler/approval.ts";
import type { ChangeAllowance, PlannedChange } from "../../reconciler/change.ts";
import { APPLICATION_CREDENTIAL, IRONIC, type OpenStackVersion } from "./api.ts";
import type { DesiredObject } from "./desired-object.ts";
import { OWNER_ANNOTATION } from "./ownership.ts";
import type { Settings } from "./schema.ts";

const SCOPES = { issuedValues: "follow-up", images: "images" };
/** The fields whose values cert-manager, the router or Keystone can issue during a run, or that need a Service. */
const ISSUED_FIELD =
  /^spec\.(host|dnsNames|tls\.(certificate|key|caCertificate|destinationCACertificate))$|\.(endpointURL|applicationCredentialSecret|caBundleSecretName)$|\.service\.public\.spec\.ports\b/;

/** `changedPaths` excludes server defaults that `body` resets. It is undefined for a creation or an adoption. */
export function getApprovalFields(
  settings: Settings,
  { ref }: DesiredObject,
  body: MergePatch,
  changedPaths?: string[],
): Pick<PlannedChange, "values" | "scope"> {
  // The config can also set an issued field, so the plan binds a digest of the config in place of those values.
  const config = computeDigest({ ...settings, stackId: undefined, $entry: undefined });
  if (changedPaths?.every((path) => ISSUED_FIELD.test(path))) return { values: { config }, scope: SCOPES.issuedValues };
  const fields = flattenFields([], body)
    .filter(([path, value]) => path[2] !== OWNER_ANNOTATION && !isEmptyMap(value))
    .map(([path, value]) => [formatFieldPath(path), value] as const)
    .filter(([path]) => !ISSUED_FIELD.test(path));
  const scope = ref.kind === IRONIC.kind ? SCOPES.images : undefined;
  return { values: { ...Object.fromEntries(fields), config }, scope };
}

export function planAllowances(
  { openStackVersion }: Settings,
  version: OpenStackVersion | undefined,
  objects: DesiredObject[],
  hasWork: boolean,
): ChangeAllowance[] {
  const issuedValues = {
    scope: SCOPES.issuedValues,
    text: "copy newly issued hosts, certificates and credential Secret names to Ironic, its Routes and its Certificates",
    requiredAccess: objects.flatMap(({ ref }) =>
      ref.kind === APPLICATION_CREDENTIAL.kind ? [] : { ...ref, verb: "patch" },
    ),
    isOnlyIfDeferred: !hasWork,
  };
  const images = {
    scope: SCOPES.images,
    text: `deploy the images of OpenStackVersion ${openStackVersion} once its status is up to date`,
    isOnlyIfDeferred: version !== undefined && !findStaleStatus(version) && !findUnmetCondition(version, "Initialized"),
  };
  return openStackVersion ? [issuedValues, images] : [issuedValues];
}
