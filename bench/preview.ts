// The no-op preview of a stack with every Kubernetes section that needs no plugin.
import { NAMESPACE } from "../kubernetes/kinds.ts";
import { simulateLoadBalancers } from "../sandbox/ingress.ts";
import {
  buildMinimalConfig,
  buildOpenStackCrds,
  prepareNamespace,
  SimulatedOperators,
} from "../sandbox/ironic/openstack.ts";
import { SimulatedHub } from "../sandbox/managed-clusters/hub.ts";
import { buildManifest, createObjects, installCrds } from "../sandbox/manifests.ts";
import { withStuckUpgrade } from "./cluster.ts";
import { buildEdgeSections } from "./edge-upgrade.ts";
import { compareCandidates, generateNames, type Job } from "./measure.ts";
import { buildSectionCases, SECTION_NAMES } from "./section-cases.ts";
import { settings } from "./settings.ts";
import { createEmptyProgramCandidate, createNoOpPreviewCandidates, Stack } from "./stack.ts";
import { EMPTY_PROGRAM } from "./targets.ts";

/** The index of cert-manager among the simulators of the OpenStack operators. */
const CERT_MANAGER_INDEX = 2;

export const runJob: Job = (scale) =>
  withStuckUpgrade({ waveDelaySeconds: 0 }, async (edge, directory) => {
    const { client } = edge;
    const sections = buildEdgeSections(edge);
    await (await Stack.create(directory, "runbook", sections)).run("up");
    sections.applications = { tree: { root: "edge/root-app" } };

    const hub = await SimulatedHub.create();
    try {
      // The orchestrator already has a simulated cert-manager, which issues no certificates for Ironic.
      const openStackCrds = buildOpenStackCrds().filter(({ metadata }) => !metadata.name.endsWith("cert-manager.io"));
      await installCrds(client, ...openStackCrds, ...hub.crds);
      await createObjects(client, ...hub.objects);
      await hub.attach(edge.controlPlane);
      const simulators = new SimulatedOperators().simulators.toSpliced(CERT_MANAGER_INDEX, 1);
      edge.startSimulators(hub.simulator, simulateLoadBalancers, ...simulators);

      await prepareNamespace(client, "cloud");
      sections.ironic = {
        ...buildMinimalConfig("cloud"),
        tls: { ingress: { enabled: false }, podLevel: { enabled: false } },
      };
      const sites = generateNames("site", 10 * scale);
      for (const site of sites) await hub.register(site);
      sections.managedClusters = { clusters: Object.fromEntries(sites.map((site) => [site, {}])) };
      for (const section of SECTION_NAMES) {
        const id = section.toLowerCase();
        const { objects, entries } = buildSectionCases(id, scale)[section];
        await createObjects(client, buildManifest(NAMESPACE, id), ...objects);
        sections[section] = entries;
      }

      const title = `No-op preview of ${Object.keys(sections).length} sections, with ${scale} objects each`;
      await compareCandidates(
        title,
        createNoOpPreviewCandidates(directory, sections),
        {
          [EMPTY_PROGRAM]: createEmptyProgramCandidate(directory, true),
          "ts-node, compiling": createEmptyProgramCandidate(directory, false),
        },
        settings.runs + 4,
      );
    } finally {
      hub.close();
    }
  });
