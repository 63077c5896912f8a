import { apply as applyMergePatch } from "tiny-merge-patch";
import { expect, test } from "vitest";
import { ApiError } from "../../../kubernetes/api-error.ts";
import { APPLICATION, DEPLOYMENT } from "../../../kubernetes/kinds.ts";
import { getApiGroup, getDisplayName } from "../../../kubernetes/objects.ts";
import { pauseTask } from "../../../operations/pause/task.ts";
import { getActiveOverrides, planOverrides } from "../../../reconciler/overrides.ts";

const APPLICATION_SET = { ...APPLICATION, kind: "ApplicationSet" };
const HPA = { apiVersion: "autoscaling/v2", kind: "HorizontalPodAutoscaler" };
const SCALED_OBJECT = { apiVersion: "keda.sh/v1alpha1", kind: "ScaledObject" };
const KUSTOMIZATION = { apiVersion: "kustomize.toolkit.fluxcd.io/v1", kind: "Kustomization" };
const HELM_RELEASE = { apiVersion: "helm.toolkit.fluxcd.io/v2", kind: "HelmRelease" };
const KINDS = [DEPLOYMENT, APPLICATION, HPA, SCALED_OBJECT, KUSTOMIZATION, HELM_RELEASE];

const buildObject = (kind, name, metadata = {}, fields = {}) => ({
  ...kind,
  metadata: { name, namespace: "shop", uid: `${kind.kind}-${name}`, ...metadata },
  spec: {},
  ...fields,
});
const buildOwnerMetadata = (kind, name) => ({
  ownerReferences: [{ ...kind, name, uid: `${kind.kind}-${name}`, controller: true }],
});
const buildFluxMetadata = (kind, name) => ({
  labels: { [`${getApiGroup(kind)}/name`]: name, [`${getApiGroup(kind)}/namespace`]: "shop" },
});
const buildAppliedFields = (spec) => [
  { manager: "kustomize-controller", operation: "Apply", fieldsV1: { "f:spec": spec } },
];
const buildApp = (name, resources, metadata, syncPolicy = { automated: {} }) =>
  buildObject(APPLICATION, name, metadata, {
    spec: { destination: { name: "in-cluster" }, syncPolicy },
    status: {
      resources: resources.map(([kind, name]) => ({ ...kind, group: getApiGroup(kind), namespace: "shop", name })),
    },
  });
const buildWeb = (metadata) => buildObject(DEPLOYMENT, "web", metadata);
const WEB_RESOURCE = [DEPLOYMENT, "web"];
const SCALES_WEB = { spec: { scaleTargetRef: { ...DEPLOYMENT, name: "web" }, minReplicas: 3, maxReplicas: 5 } };

async function planPause(objects, config = {}, forbiddenKind) {
  const list = async ({ kind, name }) => {
    if (kind === forbiddenKind) throw new ApiError("list", 403, "cannot list resource");
    return objects.filter((object) => object.kind === kind && (!name || object.metadata.name === name));
  };
  const findKind = async (text) => ({ ...KINDS.find(({ kind }) => kind === text.split(".")[0]), isNamespaced: true });
  const spec = pauseTask.resolve({ kind: "Deployment", namespace: "shop", name: "web", ...config }, { entry: "pause" });
  return pauseTask.plan(
    spec,
    await pauseTask.observe(spec, { list, findKind, get: async (ref) => (await list(ref))[0] }),
  );
}

/** Applies the writes for the overrides that `getOverrides` returns, until none is due. Returns their objects. */
async function applyOverrides(objects, getOverrides) {
  const writtenObjects = [];
  for (;;) {
    const [action] = planOverrides(await getOverrides(), getActiveOverrides(objects), { run: "a", step: "b" }).actions;
    if (!action) return writtenObjects;
    const index = objects.findIndex((object) => getDisplayName(object) === action.object);
    objects[index] = applyMergePatch(objects[index], JSON.parse(JSON.stringify(action.change.body)));
    delete objects[index].metadata.annotations["argocd.argoproj.io/refresh"];
    writtenObjects.push(action.object.replace("shop/", ""));
  }
}

test.for([
  ["an unmanaged object", [buildWeb(), buildApp("other", [])], []],
  [
    "Applications up to a root that manages itself",
    [
      buildWeb(),
      buildApp("shop", [WEB_RESOURCE]),
      buildApp("root", [
        [APPLICATION, "shop"],
        [APPLICATION, "root"],
      ]),
    ],
    ["Application root", "Application shop"],
  ],
  [
    "an Application without auto-sync",
    [buildWeb(), buildApp("shop", [WEB_RESOURCE], {}, {}), buildApp("root", [[APPLICATION, "shop"]])],
    [],
  ],
  [
    "an ApplicationSet under Flux",
    [
      buildWeb(),
      buildApp("shop", [WEB_RESOURCE], buildOwnerMetadata(APPLICATION_SET, "all")),
      buildObject(APPLICATION_SET, "all", buildFluxMetadata(KUSTOMIZATION, "root"), {
        spec: { preservedFields: { labels: ["a"] } },
      }),
      buildObject(KUSTOMIZATION, "root"),
    ],
    ["Kustomization root", "ApplicationSet all", "Application shop"],
  ],
  [
    "a RollingSync ApplicationSet",
    [
      buildWeb(),
      buildApp("shop", [WEB_RESOURCE], buildOwnerMetadata(APPLICATION_SET, "all"), {}),
      buildObject(APPLICATION_SET, "all", {}, { spec: { strategy: { type: "RollingSync" } } }),
    ],
    ["ApplicationSet all", "Application shop"],
  ],
  ...[
    ["omits", {}, ["HelmRelease shop"]],
    ["declares", { "f:suspend": {} }, ["Kustomization root", "HelmRelease shop"]],
  ].map(([verb, fields, expected]) => [
    `a HelmRelease whose manifest ${verb} suspend`,
    [
      buildWeb(buildFluxMetadata(HELM_RELEASE, "shop")),
      buildObject(HELM_RELEASE, "shop", {
        ...buildFluxMetadata(KUSTOMIZATION, "root"),
        managedFields: buildAppliedFields(fields),
      }),
      buildObject(KUSTOMIZATION, "root"),
    ],
    expected,
  ]),
  [
    "a suspended Kustomization",
    [
      buildWeb(buildFluxMetadata(KUSTOMIZATION, "shop")),
      buildObject(KUSTOMIZATION, "shop", {}, { spec: { suspend: true } }),
    ],
    [],
  ],
  [
    "an HPA of another Application",
    [buildWeb(), buildObject(HPA, "web", {}, SCALES_WEB), buildApp("scaling", [[HPA, "web"]])],
    ["Application scaling", "HorizontalPodAutoscaler web"],
  ],
  [
    "a ScaledObject, and not its HPA",
    [
      buildWeb(),
      buildObject(SCALED_OBJECT, "web", {}, { spec: { scaleTargetRef: { name: "web" } } }),
      buildObject(HPA, "keda", buildOwnerMetadata(SCALED_OBJECT, "web"), SCALES_WEB),
    ],
    ["ScaledObject web"],
  ],
])("suspends top down and restores bottom up: %s", async ([, initialObjects, expected]) => {
  const objects = structuredClone(initialObjects);
  expect(await applyOverrides(objects, async () => (await planPause(objects)).overrides)).toEqual(expected);
  expect(await applyOverrides(objects, () => [])).toEqual(expected.toReversed());
  const getContent = ({ spec, metadata }) => [spec, { ...metadata.labels }, { ...metadata.annotations }];
  expect(objects.map(getContent)).toEqual(initialObjects.map(getContent));
});

test("pauses a child only after the running sync of its parent has ended", async () => {
  const root = { ...buildApp("root", [[APPLICATION, "shop"]]), operation: { sync: {} } };
  const objects = [buildWeb(), buildApp("shop", [WEB_RESOURCE]), root];
  expect(await applyOverrides(objects, async () => (await planPause(objects)).overrides)).toEqual(["Application root"]);
  expect((await planPause(objects)).waits).toEqual([{ object: "Application shop/root", state: "a sync is running" }]);
});

test.for([
  ["argocd", [buildWeb()], "Application"],
  ["argocd", [buildWeb({ annotations: { "argocd.argoproj.io/tracking-id": "hub:apps/Deployment:shop/web" } })]],
  ["flux", [buildWeb(buildFluxMetadata(HELM_RELEASE, "hub"))]],
  ["hpa", [buildWeb()], HPA.kind],
  ["keda", [buildWeb()], SCALED_OBJECT.kind],
])("fails closed unless ignore names %s", async ([controller, objects, forbiddenKind]) => {
  const listCodes = async (ignore) =>
    (await planPause(objects, { ignore }, forbiddenKind)).diagnostics.map(({ code }) => code);
  expect(await listCodes([])).toEqual(["pause/unverified"]);
  expect(await listCodes([controller])).toEqual(["note/keep"]);
});
