// The Pulumi program: a component for each section of the stack's config, and their outputs.
import { declareStack } from "pulumi-runbooks";

export default declareStack;
