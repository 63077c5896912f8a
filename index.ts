// The Pulumi program: a component for each section of the stack's config, and their outputs.
// The import resolves to this package's dist/. The source of `declareStack` is components/stack.ts.
import { declareStack } from "pulumi-runbooks";

export default declareStack;
