// Argo CD caches the response to each of its own writes, even over a later write by another client. It then misses
// that later write for minutes, unless the Application changes again. These waits therefore request a refresh.
import { buildPatchRequest, describeTermination, getDisplayName, type KubeObject } from "../../kubernetes/objects.ts";
import { type Action, toObjectFields } from "../../reconciler/change.ts";
import type { Wait } from "../../reconciler/plan.ts";
import { isApplication, isApplicationFinalizer, REFRESH_ANNOTATION } from "./application.ts";

/** Waits for the application controller to observe a change to `app`. */
export function buildControllerWait(app: KubeObject, state: string): Wait {
  const pendingRefresh = app.metadata.annotations?.[REFRESH_ANNOTATION];
  // Every value except `hard` requests a normal refresh. Writing the current value would not change the object.
  const annotations = { [REFRESH_ANNOTATION]: pendingRefresh === "normal" ? "again" : "normal" };
  const request: Action = {
    verb: "remind",
    ...toObjectFields(app),
    reason: "Argo CD may have missed the last change",
    isDue: true,
    mayFail: true,
    change: buildPatchRequest(app, { metadata: { annotations } }),
  };
  return { object: request.object, state, refreshRequest: pendingRefresh === "hard" ? undefined : request };
}

/** Waits for the deletion of a terminating object of any kind. */
export function buildDeletionWait(object: KubeObject): Wait {
  const state = describeTermination(object);
  const isFinalizedByArgo = isApplication(object) && object.metadata.finalizers?.some(isApplicationFinalizer);
  return isFinalizedByArgo ? buildControllerWait(object, state) : { object: getDisplayName(object), state };
}
