import { expect, test } from "vitest";
import { AGENT_SIGNER, evaluateRegistration } from "../../../components/managed-clusters/registration.ts";
import { decodeCsrs } from "../../../kubernetes/csr.ts";
import { buildAgentSubject } from "../../../sandbox/managed-clusters/registration.ts";
import { createSigningRequestPem, encodeBase64 } from "../../../sandbox/tls.ts";

const allowed = { requesters: ["system:bootstrap:*", "exact"], requesterGroups: ["boot"] };
const buildCsrSpec = (agent, type, username = "system:bootstrap:a") => ({ agent, type, username });
/** The hub's gRPC server creates the CSR, and records its caller in an annotation. */
const buildGrpcCsrSpec = (grpcUser, username = "exact") => ({ agent: "a", username, grpcUser });
const evaluateCsrs = async ({ allowGrpc = true, ...request }, specs, edit = (pem) => pem) => {
  const csrs = specs.map(async ({ agent, type, username, grpcUser }, index) => ({
    metadata: { name: `${agent}${index}`, annotations: { "open-cluster-management.io/csr-user": grpcUser } },
    spec: {
      signerName: grpcUser ? "open-cluster-management.io/grpc" : AGENT_SIGNER,
      username,
      groups: ["boot"],
      request: encodeBase64(edit(await createSigningRequestPem(buildAgentSubject("c", agent)))),
    },
    status: { conditions: type && [{ type }] },
  }));
  const { approvable, leftPending, ...registration } = evaluateRegistration(
    { name: "c", ...request },
    await decodeCsrs(await Promise.all(csrs)),
    { ...allowed, allowGrpc },
  );
  return {
    ...registration,
    approved: approvable.map(({ metadata }) => metadata.name).join(),
    pendingReasons: leftPending.join(),
  };
};

test.for([
  ["one agent with two CSRs", {}, [buildCsrSpec("a"), buildCsrSpec("a")], { agent: "a", approved: "a0,a1" }],
  [
    "a second agent after an approved CSR",
    {},
    [buildCsrSpec("a", "Approved", "anyone"), buildCsrSpec("b")],
    { agent: "a", approved: "" },
  ],
  [
    "a second agent after a denied CSR",
    {},
    [buildCsrSpec("a", "Denied"), buildCsrSpec("b")],
    { agent: "b", approved: "b1" },
  ],
  [
    "a second agent after a CSR that fails a check",
    {},
    [buildCsrSpec("a", undefined, "exact-not"), buildCsrSpec("b")],
    { approved: "b1" },
  ],
  [
    "two agents with certificates",
    {},
    [buildCsrSpec("a", "Approved"), buildCsrSpec("b", "Approved")],
    { agent: undefined, csrState: undefined },
  ],
  ["a new CSR of the recorded agent", { recordedAgent: "a", isJoined: true }, [buildCsrSpec("a")], { approved: "a0" }],
  [
    "the recorded agent, after its CSR was garbage-collected",
    { recordedAgent: "a" },
    [],
    { agent: "a", csrState: "deleted" },
  ],
  [
    "a new agent for a joined cluster",
    { isJoined: true },
    [buildCsrSpec("b")],
    { agent: undefined, pendingReasons: expect.stringContaining("unknown agent") },
  ],
  [
    "an agent that its renewal identifies",
    { isJoined: true },
    [buildCsrSpec("a", undefined, "system:open-cluster-management:c:a")],
    { agent: "a", approved: "" },
  ],
  [
    "a misspelled agent in the config",
    { recordedAgent: "a", pinnedAgent: "typo" },
    [buildCsrSpec("a")],
    { agent: "a", approved: "" },
  ],
  ["a registration over gRPC", {}, [buildGrpcCsrSpec("system:bootstrap:a")], { agent: "a", approved: "a0" }],
  [
    "a registration over gRPC without allowGrpc",
    { allowGrpc: false },
    [buildGrpcCsrSpec("system:bootstrap:a")],
    { approved: "", pendingReasons: expect.stringContaining("allowGrpc") },
  ],
  ["a gRPC caller that is no requester", {}, [buildGrpcCsrSpec("other")], { approved: "" }],
  ["a gRPC CSR from another server", {}, [buildGrpcCsrSpec("system:bootstrap:a", "other")], { approved: "" }],
  [
    "a renewal over gRPC, whose annotation proves no identity",
    { isJoined: true },
    [buildGrpcCsrSpec("system:open-cluster-management:c:a")],
    { agent: undefined, approved: "", pendingReasons: "" },
  ],
])("%s", async ([, request, specs, expected]) => expect(await evaluateCsrs(request, specs)).toMatchObject(expected));

test("a request that is not exactly one PEM block is not approved", async () => {
  for (const edit of [() => "text", (pem) => pem + pem])
    expect(await evaluateCsrs({}, [buildCsrSpec("a")], edit)).toMatchObject({
      approved: "",
      pendingReasons: expect.stringContaining("PEM"),
    });
});
