import { defaultExclude, defineConfig } from "vitest/config";

const SANDBOX_TESTS = "test/**/*.{cluster,engine,faults,libvirt}.test.ts";

export default defineConfig({
  test: {
    // Tests talk only to loopback, also on a machine that has a proxy.
    env: { no_proxy: "*" },
    testTimeout: 180_000,
    hookTimeout: 180_000,
    expect: { poll: { timeout: 30_000, interval: 50 } },
    projects: [
      {
        extends: true,
        test: {
          name: "unit",
          include: ["test/**/*.test.ts"],
          exclude: [...defaultExclude, SANDBOX_TESTS],
          maxWorkers: "100%",
        },
      },
      {
        extends: true,
        test: {
          name: "sandbox",
          include: [SANDBOX_TESTS],
          globalSetup: ["test/support/bundle.ts", "test/support/global-setup.ts"],
          // One sandbox uses two cores. All files run in one process, so that they can share a saved control plane.
          maxWorkers: 1,
          isolate: false,
          sequence: { groupOrder: 1 },
        },
      },
    ],
  },
});
