import { expect, test } from "vitest";
import { isConditionTrue } from "../../../components/okd/api.ts";
import { CLUSTER_VERSION } from "../../../sandbox/apis/openshift.ts";
import { IS_EXHAUSTIVE } from "../../faults/fault-case.ts";
import { FAULTS, injectFaultsUntilSuccess } from "../../faults/virsh.ts";
import { describeOnLibvirt, listDomains, listPoolFiles } from "../../support/libvirt.ts";
import {
  expectNoResources,
  listReadyNodes,
  readHAProxyConfig,
  readHAProxyStats,
  useOkdSandbox,
} from "../../support/okd.ts";
import { runUp } from "../../support/steps.ts";

const CRITICAL_POINTS = /^during .*credentials|^after (@1 set server .*api|vol-delete .*bootstrap.*disk)/;

describeOnLibvirt("OkdCluster under faults", () => {
  const { getOkdSandbox, expectRunSucceeds } = useOkdSandbox();

  test.runIf(IS_EXHAUSTIVE).for(FAULTS)(
    "after %s at any write, a single-node install completes, and does not recreate the bootstrap node",
    { timeout: 900_000 },
    async (fault, { annotate }) => {
      const okdSandbox = getOkdSandbox();
      const config = { okd: { ...okdSandbox.buildConfig(1, 0), protect: false } };
      const faultPoints = await injectFaultsUntilSuccess(okdSandbox.hypervisor, config, fault);
      expect(faultPoints.filter((point) => CRITICAL_POINTS.test(point))).toHaveLength(3);

      expect([await listReadyNodes(okdSandbox), await listDomains(okdSandbox.hypervisor, "--all")]).toEqual([
        ["control0"],
        ["demo-control0"],
      ]);
      expect(
        [
          readHAProxyConfig(okdSandbox),
          await readHAProxyStats(okdSandbox),
          listPoolFiles(okdSandbox.hypervisor),
        ].join(),
      ).not.toContain("bootstrap");
      expect(okdSandbox.components.kubelets.get("control0").ignition.infraID).toBe(
        okdSandbox.components.kubelets.get("bootstrap").ignition.infraID,
      );
      const version = await okdSandbox.sandbox.client.get({ ...CLUSTER_VERSION, name: "version" });
      expect(isConditionTrue(version, "Upgradeable")).toBe(true);
      expect((await expectRunSucceeds(runUp, config)).attempts).toEqual([]);

      faultPoints.push(...(await injectFaultsUntilSuccess(okdSandbox.hypervisor, config, fault, { isDestroy: true })));
      await expectNoResources(okdSandbox);
      await annotate(`${faultPoints.length} points reached`);
    },
  );
});
