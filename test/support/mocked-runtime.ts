// Replaces the engine with Pulumi's mocks, because the plugins of the upstream providers may not be downloadable.
import * as pulumi from "@pulumi/pulumi";

/**
 * `onResource` receives each registered custom resource, with the options that the mocks do not pass on.
 * `stored` are the resources in the stack's state, by URN.
 */
export async function mockRuntime(onResource, stored) {
  await pulumi.runtime.setMocks({
    newResource: ({ name, inputs }) => ({
      id: `id of ${name}`,
      state: { ...inputs, clusterId: inputs.clusterId ?? inputs.observedClusterId },
    }),
    call: ({ token }) => ({ outputs: token.endsWith(":readStackOutputs") ? stored && { cluster: {} } : stored }),
  });
  await pulumi.runtime.setRootResource(new pulumi.ComponentResource("pulumi:pulumi:Stack", "stack"));
  const monitor = pulumi.runtime.getMonitor();
  const register = monitor.registerResource.bind(monitor);
  monitor.registerResource = (request, callback) => {
    if (request.getCustom())
      onResource({
        type: request.getType(),
        name: request.getName(),
        inputs: request.getObject().toJavaScript(),
        after: request.getDependenciesList().map((urn) => urn.split("::").at(-1)),
        ignored: request.getIgnorechangesList(),
        secretOutputs: request.getAdditionalsecretoutputsList(),
        isRetained: request.getRetainondelete(),
        protect: request.getProtect(),
      });
    return register(request, callback);
  };
}
