import * as scenarios from "./annotation-scenarios.ts";
import { describeParity } from "./suite.ts";

describeParity("defaults and annotations", { ...scenarios.DEFAULT_SCENARIOS, ...scenarios.ANNOTATION_SCENARIOS });
describeParity("external authentication and snippets", {
  ...scenarios.EXTERNAL_AUTH_SCENARIOS,
  ...scenarios.SNIPPET_SCENARIOS,
});
describeParity("nginx's ConfigMap", scenarios.FORWARDED_SCENARIOS, { settings: scenarios.FORWARDED_SETTINGS });
