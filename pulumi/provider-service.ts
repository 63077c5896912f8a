// The gRPC service of dynamic providers, for the host process. The SDK's own service rejects the engine's Attach
// request, and imports the whole SDK. The default program creates only this package's resources, but its state can have
// resources of other dynamic providers, which the engine reads or deletes.
import type { dynamic } from "@pulumi/pulumi";
import { Config } from "@pulumi/pulumi/cmd/dynamic-provider/config.js";
import { type PluginAttach, PluginInfo } from "@pulumi/pulumi/proto/plugin_pb.js";
import * as proto from "@pulumi/pulumi/proto/provider_pb.js";
import { unwrapRpcSecret } from "@pulumi/pulumi/runtime/rpc.js";
import { version } from "@pulumi/pulumi/version.js";
import type { JavaScriptValue, Struct as StructMessage } from "google-protobuf/google/protobuf/struct_pb.js";
import type { EngineLog } from "./engine-log.ts";
import { requireFromSdk } from "./sdk-dependencies.ts";

/** Returns the response to `request`, or a promise of it. */
export type ProviderHandler = (request: never) => unknown;

type Properties = Record<string, unknown>;
type Provider = dynamic.ResourceProvider<Properties, Properties>;

const { Empty } = requireFromSdk<{ Empty: new () => object }>("google-protobuf/google/protobuf/empty_pb");
const { Struct } = requireFromSdk<{ Struct: typeof StructMessage }>("google-protobuf/google/protobuf/struct_pb");
const requireFromString = requireFromSdk<(code: string) => { handler: () => Provider }>("require-from-string");
const { DIFF_NONE, DIFF_SOME, DIFF_UNKNOWN } = proto.DiffResponse.DiffChanges;

/** Returns a handler for each supported method, by name. */
export function createProviderHandlers(projectName: string, log: EngineLog): Record<string, ProviderHandler> {
  const providersByCode = new Map<unknown, Promise<Provider>>();
  const config: Properties = {};
  const getProvider = ({ __provider: code }: Properties): Promise<Provider> =>
    providersByCode.getOrInsertComputed(code, async () => {
      const provider = requireFromString(String(code)).handler();
      await provider.configure?.({ config: new Config(config, projectName) });
      return provider;
    });

  return {
    attach(request: PluginAttach) {
      log.connect(request.getAddress());
      return new Empty();
    },
    /** engine-signals.ts detects this request. */
    cancel: () => new Empty(),
    getPluginInfo: () => new PluginInfo().setVersion(version),
    configure(request: proto.ConfigureRequest) {
      for (const [key, value] of Object.entries(decodeProperties(request.getArgs())))
        config[key] = unwrapRpcSecret(value);
      return new proto.ConfigureResponse();
    },
    async check(request: proto.CheckRequest) {
      const news = decodeProperties(request.getNews());
      const result = await (await getProvider(news)).check?.(decodeProperties(request.getOlds()), news);
      return new proto.CheckResponse().setInputs(encodeProperties(result?.inputs ?? news, news));
    },
    async diff(request: proto.DiffRequest) {
      const [olds, news] = [decodeProperties(request.getOlds()), decodeProperties(request.getNews())];
      const { changes, replaces = [] } = (await (await getProvider(news)).diff?.(request.getId(), olds, news)) ?? {};
      const response = new proto.DiffResponse().setReplacesList(replaces);
      return response.setChanges(changes === undefined ? DIFF_UNKNOWN : changes ? DIFF_SOME : DIFF_NONE);
    },
    async create(request: proto.CreateRequest) {
      const inputs = decodeProperties(request.getProperties());
      const { id, outs } = await (await getProvider(inputs)).create(inputs);
      return new proto.CreateResponse().setId(id).setProperties(encodeProperties(outs, inputs));
    },
    async read(request: proto.ReadRequest) {
      const stored = decodeProperties(request.getProperties());
      const provider = await getProvider(stored);
      const result = provider.read
        ? await provider.read(request.getId(), stored)
        : { id: request.getId(), props: stored };
      const response = new proto.ReadResponse().setId(result.id ?? "");
      if (result.inputs) response.setInputs(encodeProperties(result.inputs, stored));
      return response.setProperties(encodeProperties(result.props, stored));
    },
    async update(request: proto.UpdateRequest) {
      const [olds, news] = [decodeProperties(request.getOlds()), decodeProperties(request.getNews())];
      const result = await (await getProvider(news)).update?.(request.getId(), olds, news);
      return new proto.UpdateResponse().setProperties(encodeProperties(result?.outs, news));
    },
    async delete(request: proto.DeleteRequest) {
      const stored = decodeProperties(request.getProperties());
      await (await getProvider(stored)).delete?.(request.getId(), stored);
      return new Empty();
    },
  };
}

function decodeProperties(struct: StructMessage | undefined): Properties {
  return struct?.toJavaScript() ?? {};
}

/** Adds the provider's code from `source`, because the engine stores only the returned properties. */
function encodeProperties(properties: Properties | undefined, source: Properties): StructMessage {
  return Struct.fromJavaScript({ ...properties, __provider: source.__provider } as Record<string, JavaScriptValue>);
}
