// Removes the safeguard $MUTATION from the step runner's bundle as it loads. See test/faults/mutation-tests.ts.
import { registerHooks } from "node:module";

const EDITS = {
  "override recovery": [/\.run !== (\w+)\.run \|\| (\w+)\.step/, ".run === $1.run && $2.step"],
  "the UID precondition": [/\{ uid \} : \{\s*uid,/, "{} : {"],
};

registerHooks({
  load(url, context, next) {
    const loaded = next(url, context);
    return url.includes("step-runner")
      ? { ...loaded, source: String(loaded.source).replace(...EDITS[process.env.MUTATION]) }
      : loaded;
  },
});
