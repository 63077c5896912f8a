// Declares a HAProxyIngress under Pulumi's mocks.
// The argument is [clusterArgs, componentArgs] as JSON. Prints the upstream provider's resources in the order of registration.
import { Cluster, HAProxyIngress } from "../../dist/components/index.cjs";
import { mockRuntime } from "./mocked-runtime.ts";

const [connection, args] = JSON.parse(process.argv[2]);
await mockRuntime((resource) => resource.type.includes("kubernetes") && console.error(JSON.stringify(resource)));
new HAProxyIngress("public", new Cluster("cluster", connection), args);
