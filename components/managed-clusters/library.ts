// The helpers that the package exports beside the component. The aliases are the released names.
export { Client } from "../../kubernetes/client.ts";
export { type CsrState, getCsrApiVersion as csrApiOf, getCsrState as csrState } from "../../kubernetes/csr.ts";
export type { Status, Taint } from "./api.ts";
export { type NewCondition, removeConditions, setCondition } from "./conditions.ts";
export type { StatusMutator, StatusOptions, StatusUpdate } from "./status.ts";
export { createConditionMutator as settingCondition } from "./status.ts";
export { updateManagedClusterAddOnStatus, updateManagedClusterStatus, updateStatus } from "./status.ts";
export { addTaint, findTaint, isTaintEqual, removeTaints, type TaintEdit } from "./taints.ts";
export { isHttpsUrl } from "./urls.ts";
