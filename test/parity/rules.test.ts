import { RULE_SCENARIOS } from "./rule-scenarios.ts";
import { describeParity } from "./suite.ts";

describeParity("interactions of annotations and snippets", RULE_SCENARIOS);
