// Declares the commands and their flags. Each action imports its module, so that help and usage errors are immediate.
import { Command, Option } from "commander";
import { DEFAULT_RATE, DEFAULT_TIMEOUT } from "../../integrations/ingress-verification/defaults.ts";
import {
  addConnectionOptions,
  addStackOptions,
  addWaveOptions,
  collectNames,
  collectValues,
  MARKDOWN_OPTION,
  PARALLEL_OPTION,
  parseIntOrPercent,
  parseNamespacedNameFlag,
  parseNonEmpty,
  parsePositiveInteger,
} from "./options.ts";

/** If `commandName` is `wait`, which scripts call in loops, the program has only that command. */
export function createProgram(commandName?: string): Command {
  const program = new Command("runbook")
    .description("Cluster runbooks as Pulumi desired state.")
    .showHelpAfterError("Add --help for usage.")
    .hook("preAction", async (_, command) => {
      // The names include the subcommands of rollout. The check runs concurrently with the command.
      if (["preview", "up", "destroy"].includes(command.name()) && command.parent?.name() !== "sandbox")
        void (await import("../engine/pulumi-version.ts")).warnAboutOldPulumi();
    });
  if (commandName === "wait") return addWaitCommand(program);
  addStackCommands(program);
  addRolloutCommands(program);
  addCommentCommand(program);
  addClusterCommands(program);
  addSetupCommands(program);
  return program;
}

/** Loads the handler when its command runs. The handler returns the exit code, the text to print, or nothing. */
function createAction<Args extends unknown[]>(
  loadHandler: () => Promise<(...args: Args) => Promise<number | string | void>>,
) {
  return async (...args: Args): Promise<void> => {
    const result = await (await loadHandler())(...args);
    if (typeof result === "string") process.stdout.write(result);
    else if (typeof result === "number") process.exitCode = result;
  };
}

function addStackCommands(program: Command): void {
  addStackOptions(program.command("preview"))
    .description("Show what up would change. Writes nothing. --stack is repeatable, and takes patterns like 'site-*'.")
    .addOption(MARKDOWN_OPTION)
    .addOption(PARALLEL_OPTION)
    .option("--detailed-exit-code", "exit with 2 if there are changes")
    .option("--save-plan <file>", "save the plan for up --plan; a directory for several stacks", parseNonEmpty)
    .action(createAction(async () => (await import("./preview.ts")).runPreview));

  addStackOptions(program.command("up"))
    .description("Show the plan, then reconcile the cluster to the desired state.")
    .option("-y, --yes", "skip the confirmation")
    .option("-f, --skip-preview", "do not preview before the confirmation; the preflight still runs")
    .option("--plan <file>", "make only the changes in this saved plan", parseNonEmpty)
    .action(createAction(async () => (await import("./up.ts")).runUp));

  addStackOptions(program.command("destroy"))
    .description("Show what is undone and what is kept, then remove all of the stack's resources.")
    .option("-y, --yes", "skip the confirmation")
    .option("-f, --skip-preview", "do not show the plan")
    .action(createAction(async () => (await import("./destroy.ts")).runDestroy));

  addStackOptions(program.command("outputs"))
    .description("Print the stack's outputs.")
    .option("--show-secrets", "print secrets as plain text")
    .action(createAction(async () => (await import("./outputs.ts")).renderOutputs));
}

function addRolloutCommands(program: Command): void {
  const rollout = program.command("rollout").description("Preview or update many stacks in waves, a canary first.");
  const addSubcommand = (verb: "preview" | "up", maxFailures: string): Command =>
    addWaveOptions(rollout.command(verb))
      .addOption(PARALLEL_OPTION)
      .option("--max-failures <number>", `a count or percentage of stacks (default: ${maxFailures})`, parseIntOrPercent)
      .option("-j, --json", "print the result as JSON, and progress and the table on standard error")
      .option("--non-interactive", "never prompt")
      .action(createAction(async () => (await import("./rollout.ts")).runRollout.bind(null, verb)));
  addSubcommand("preview", "all")
    .description("Show what up would change in each stack. Writes nothing.")
    .addOption(MARKDOWN_OPTION)
    .option("--detailed-exit-code", "exit with 2 if there are changes")
    .option("--save-plan <directory>", "save each stack's plan for up --plan", parseNonEmpty);
  addSubcommand("up", "0")
    .description("Update the stacks, with a preview and a confirmation for each wave. Repeat the command to resume.")
    .option("-y, --yes", "skip the confirmations")
    .option("--plan <directory>", "make only the changes in these saved plans", parseNonEmpty);

  addWaveOptions(program.command("operator"))
    .description("Print Stack objects for the Pulumi Kubernetes Operator, with the waves as prerequisites.")
    .option("-n, --namespace <name>", "the namespace of the objects", "default")
    .option("--repo <url>", "the Git repository (default: the remote origin)")
    .addOption(new Option("--commit <revision>", "the commit to run (default: HEAD)").conflicts("branch"))
    .option("--branch <name>", "follow a branch instead; all waves then take a new commit at once")
    .option("--repo-dir <directory>", "the project's directory in the repository (default: as in this checkout)")
    .option("--backend <url>", "default: $PULUMI_BACKEND_URL, then Pulumi Cloud")
    .option("--secret <name>", "the Secret with the credentials", "pulumi-runbooks")
    .option("--env <key>", "a Secret key to set as a variable; repeatable (default: the backend's)", collectValues)
    .addOption(new Option("--git-token-key <key>", "the Secret key of the Git token").conflicts("gitSshKey"))
    .option("--git-ssh-key <key>", "the Secret key of the SSH key for Git")
    .option("--git-known-hosts-key <key>", "the Secret key of the SSH server's host keys", "known_hosts")
    .option("--cluster-role <name>", "for stacks that target the operator's own cluster; repeatable", collectValues)
    .option("--resync <duration>", "the interval between drift repairs", "15m")
    .option("--image <name>", "an image with Pulumi and Node 26 or later (default: the operator's)")
    .action(createAction(async () => (await import("./operator.ts")).renderOperatorManifests));
}

function addCommentCommand(program: Command): void {
  program
    .command("comment")
    .description("Create or update a comment on a pull request. The token is $GITHUB_TOKEN or $GITLAB_TOKEN.")
    .argument("[report]", "the output of preview --markdown; - for standard input", "-")
    .option("--target <name>", "distinguishes this comment from those of other jobs", "preview")
    .addOption(new Option("--forge <name>", "the Git provider (default: from the CI)").choices(["github", "gitlab"]))
    .option("--api-url <url>", "default: from the CI, then the public service")
    .option("--repository <path>", "OWNER/NAME, or a GitLab project ID (default: from the CI)")
    .option("--number <number>", "the pull or merge request (default: from the CI)")
    .option("--author <login>", "the token's login; required only for your own GitHub App")
    .option("--timeout <duration>", "the maximum wait for rate limits", "10m")
    .action(createAction(async () => (await import("./comment.ts")).runComment));
}

/** The commands that read a cluster, and need no stack. */
function addClusterCommands(program: Command): void {
  addConnectionOptions(program.command("doctor"))
    .description("Show why Argo CD is stuck, and the config that repairs it. Writes nothing, and needs no stack.")
    .option("--detailed-exit-code", "exit with 2 if there are findings")
    .action(createAction(async () => (await import("./doctor.ts")).runDoctor));

  addConnectionOptions(program.command("history"))
    .description("List each up and destroy that changed the cluster. In a project, the cluster is that of the stack.")
    .option("-s, --stack <name>", "list only the runs of this stack", (name) => [parseNonEmpty(name)])
    .option("-C, --cwd <directory>", "the Pulumi project", ".")
    .option("--config-file <file>", "the stack's config, instead of Pulumi.<stack>.yaml", parseNonEmpty)
    .option("-n, --namespace <name>", "default: cluster.stateNamespace, then kube-system", parseNonEmpty)
    .option("--limit <number>", "list only the newest runs", parsePositiveInteger)
    .action(createAction(async () => (await import("./history.ts")).renderHistory));

  addIngressCommands(program);
  addWaitCommand(program);
}

function addWaitCommand(program: Command): Command {
  program
    .command("wait")
    .description("Wait until objects are ready, like kubectl wait. The objects need not exist yet. Needs no stack.")
    .argument("[objects...]", "TYPE/NAME..., TYPE NAME..., or TYPE with -l or --all")
    .option(
      "--for <predicate>",
      "ready (default), create, delete, condition=TYPE[=STATUS] or jsonpath={.PATH}[=VALUE]; repeatable",
      collectValues,
    )
    .option("--fail-on <predicate>", "a condition or JSONPath that means failure; repeatable", collectValues)
    .option("-l, --selector <labels>", "a label selector")
    .option("--all", "select every object of the type")
    .option("-n, --namespace <name>", "default: the context's namespace")
    .option("-A, --all-namespaces", "select in every namespace")
    .option("--min-count <number>", "the minimum number of selected objects (default: 1)")
    .option("--stable-for <duration>", "how long all checks must pass without interruption")
    .option("--preset <name>", "operatingSystemManager")
    .option("--gates <file>", "a YAML file with the sections gates and certificates, as in a stack")
    .option("--timeout <duration>", "default: 30s; 0 checks once, and a negative value waits a week")
    .option("--kubeconfig <file>", "default: $KUBECONFIG, then ~/.kube/config")
    .option("--context <name>", "default: the current context")
    .option("-j, --json", "print the result and the outputs, without secrets, as JSON")
    .action(createAction(async () => (await import("./wait.ts")).runWaitCommand));
  return program;
}

function addIngressCommands(program: Command): void {
  const ingress = program.command("ingress").description("Tools for an ingress cutover.");
  const addSubcommand = (name: string): Command =>
    addConnectionOptions(ingress.command(name))
      .argument("[files...]", "YAML or JSON files, or directories; - for standard input (default: the live cluster)")
      .option("-n, --namespace <name>", "select only this namespace; for files, the default namespace")
      .option("--nginx-class <name>", "a class that nginx serves; repeatable (default: nginx)", collectNames);
  addSubcommand("audit")
    .description("Show how each nginx Ingress converts to HAProxy, and what is lost. Exits with 1 if any is blocked.")
    .addOption(
      new Option("-o, --output <format>", "yaml prints the objects to apply, including the values of Secrets")
        .choices(["table", "json", "yaml"])
        .default("table"),
    )
    .option("--haproxy-class <name>", "the class that HAProxy serves", "haproxy")
    .option("--haproxy-configmap <namespace/name>", "default: the installed controller's", parseNamespacedNameFlag)
    .option("--controller-version <version>", "the HAProxy controller's (default: the installed one)")
    .option("--accept-offline <namespace/name:key>", "accept that the Ingress may go offline", collectValues, [])
    .option("--accept-unprotected <namespace/name:key>", "accept the loss of this protection", collectValues, [])
    .action(createAction(async () => (await import("./ingress-audit.ts")).runIngressAudit));
  addSubcommand("verify")
    .description("Send the same requests to two controllers, and compare the responses. Exits with 1 on a difference.")
    .requiredOption(
      "--old <address>",
      "the current controller: HOST, HOST:HTTP_PORT,HTTPS_PORT, or a URL",
      collectValues,
    )
    .requiredOption("--new <address>", "its replacement, in the same form", collectValues)
    .option("--accept <name>", "accept this difference; repeatable", collectValues, [])
    .option("--rate <number>", "maximum requests per second to each controller", parsePositiveInteger, DEFAULT_RATE)
    .option("--timeout <duration>", "the maximum wait for one response", DEFAULT_TIMEOUT)
    .action(createAction(async () => (await import("./ingress-verify.ts")).runIngressVerify));
}

function addSetupCommands(program: Command): void {
  const initCommand = program
    .command("init")
    .description("Create a project that uses this package: Pulumi.yaml, the program and a commented stack file.")
    .argument("[directory]", "the project's directory", ".")
    .action(async (directory: string) => console.log(await (await import("./init.ts")).initProject(directory)));
  initCommand
    .command("step <name>")
    .description("Write a custom step and its vitest test into the directory steps. No file is overwritten.")
    .action(async (name: string) => console.log(await (await import("./init-step.ts")).initStep(name)));

  program
    .command("schema")
    .description("Write the JSON Schema of a stack file, with the project's custom steps, for completion in an editor.")
    .argument("[modules...]", "files or packages that export steps (default: the sections of declareStack)")
    .option("-C, --cwd <directory>", "the Pulumi project", ".")
    .option("-o, --output <file>", "the file to write (default: stack.schema.json beside Pulumi.yaml)")
    .action(async (modules: string[], flags: { cwd: string; output?: string }) =>
      console.log(await (await import("./schema.ts")).writeStackSchema(modules, flags)),
    );

  const importCommand = program.command("import").description("Convert existing configuration to stack config.");
  importCommand
    .command("kubeinit <inventory-or-spec>")
    .description("Print the okd section for a Kubeinit inventory. Comments list the settings that are not converted.")
    .option("--spec <spec>", "Kubeinit's kubeinit_spec, such as okd-libvirt-3-2-1")
    .option(
      "-e, --extra-vars <variables>",
      "as for ansible-playbook: KEY=VALUE, JSON or @FILE; repeatable",
      (value, previous: string[] = []) => [...previous, value],
    )
    .action(createAction(async () => (await import("../../components/okd/kubeinit.ts")).importKubeinit));
  importCommand
    .command("controlplane <file>")
    .description("Print the ironic section for an OpenStackControlPlane, with the manual steps. - is standard input.")
    .option("--name <name>", "the control plane, if the file has several")
    .action(async (file: string, { name }: { name?: string }) => {
      const { importControlPlane } = await import("../../components/ironic/import-control-plane.ts");
      process.stdout.write(await importControlPlane(file, name));
    });

  const sandbox = program.command("sandbox").description("Run a local control plane with a stuck edge upgrade.");
  const directoryOption = new Option("--dir <directory>", "the sandbox's directory").default(".sandbox");
  sandbox
    .command("up")
    .description("Start the sandbox in the background.")
    .addOption(directoryOption)
    .action(createAction(async () => (await import("./sandbox.ts")).runSandboxUp));
  sandbox
    .command("down")
    .description("Stop the sandbox, and delete its directory.")
    .addOption(directoryOption)
    .action(createAction(async () => (await import("./sandbox.ts")).runSandboxDown));
  sandbox
    .command("bin")
    .description("Print the directory of the pinned tools, including Node and Pulumi.")
    .action(async () => console.log((await import("../../sandbox/tools.ts")).getToolsDirectory()));
}
