import { expect, test } from "vitest";
import { parseFieldPath } from "../../lib/field-path.ts";

test.for([
  ["spec.replicas", ["spec", "replicas"]],
  ["spec.containers[name=web].args[0]", ["spec", "containers", { name: "web" }, "args", 0]],
  ["metadata.labels.example.com/tier", ["metadata", "labels", "example.com/tier"]],
  [`spec.selector["a.b"]['c.d']`, ["spec", "selector", "a.b", "c.d"]],
  ["data.nginx.conf", ["data", "nginx.conf"]],
  ["/metadata/labels/a~1b", ["metadata", "labels", "a/b"]],
  ["spec..replicas", undefined],
  ["spec.ports[web]", undefined],
  ["", undefined],
])("parseFieldPath parses %j", ([text, path]) => expect(parseFieldPath(text)).toEqual(path));
