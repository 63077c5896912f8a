// `runbook operator` renders the waves of a rollout as objects for the Pulumi Kubernetes Operator.
import { spawnSync } from "node:child_process";
import { hash } from "node:crypto";
import { dump } from "js-yaml";
import { getShortStackName, loadProject } from "../../config/project.ts";
import { DNS_LABEL, durationSchema } from "../../config/schema.ts";
import { createWarning, formatDiagnostic } from "../../lib/diagnostics.ts";
import { toMilliseconds } from "../../lib/duration.ts";
import { planWaves, type WaveFlags } from "../rollout/waves.ts";
import { throwInvalidFlag } from "./options.ts";

interface OperatorFlags extends WaveFlags {
  namespace: string;
  repo?: string;
  commit?: string;
  branch?: string;
  repoDir?: string;
  backend?: string;
  secret: string;
  env?: string[];
  gitTokenKey?: string;
  gitSshKey?: string;
  gitKnownHostsKey: string;
  clusterRole?: string[];
  resync: string;
  image?: string;
}

/** The limits of the Stack CRD. */
const MAX_NAME_LENGTH = 42;
const MIN_RESYNC_SECONDS = 60;
const RBAC_GROUP = "rbac.authorization.k8s.io";
const KNOWN_HOSTS_DIRECTORY = "/etc/git-known-hosts";

export async function renderOperatorManifests(stacks: string[], flags: OperatorFlags): Promise<string> {
  const { namespace, clusterRole = [] } = flags;
  const project = await loadProject(flags.cwd);
  const waves = await planWaves(project, stacks, flags);
  if (!DNS_LABEL.test(namespace))
    throwInvalidFlag("--namespace", "is not a valid namespace name", "Use lowercase letters, digits and -.");
  const serviceAccountName = toObjectName(project.name);
  const commonSpec = { serviceAccountName, ...buildRunSpec(flags), ...buildSourceSpec(project.directory, flags) };
  const labels = { "app.kubernetes.io/managed-by": "pulumi-runbooks", "app.kubernetes.io/part-of": serviceAccountName };
  const getName = (stack: string): string => toObjectName(`${project.name}-${getShortStackName(stack)}`);

  const objects = [
    { apiVersion: "v1", kind: "ServiceAccount", metadata: { name: serviceAccountName, namespace, labels } },
    // A workspace pod needs system:auth-delegator to verify that its caller is the operator.
    ...["system:auth-delegator", ...clusterRole].map((role) => ({
      apiVersion: `${RBAC_GROUP}/v1`,
      kind: "ClusterRoleBinding",
      metadata: { name: `${namespace}:${serviceAccountName}:${role}`, labels },
      roleRef: { apiGroup: RBAC_GROUP, kind: "ClusterRole", name: role },
      subjects: [{ kind: "ServiceAccount", name: serviceAccountName, namespace }],
    })),
    ...waves.flatMap((wave, index) =>
      wave.map(({ stack }) => ({
        apiVersion: "pulumi.com/v1",
        kind: "Stack",
        metadata: { name: getName(stack), namespace, labels: { ...labels, "pulumi-runbooks/wave": String(index + 1) } },
        spec: { stack, prerequisites: waves[index - 1]?.map(({ stack }) => ({ name: getName(stack) })), ...commonSpec },
      })),
    ),
  ];
  return objects.map((object) => dump(object, { noRefs: true, lineWidth: -1 })).join("---\n");
}

/** The fields of a Stack's spec that configure the credentials, the backend and the schedule. */
function buildRunSpec(flags: OperatorFlags): object {
  const { secret, image, resync, gitTokenKey, gitSshKey, backend = process.env.PULUMI_BACKEND_URL } = flags;
  const resyncSeconds = durationSchema.safeParse(resync).success ? Math.round(toMilliseconds(resync) / 1000) : 0;
  if (resyncSeconds < MIN_RESYNC_SECONDS)
    throwInvalidFlag("--resync", "is not a duration from 1m to 24h", "Use a value such as 15m.");
  if (backend?.startsWith("file:"))
    throwInvalidFlag("--backend", `${backend} is not reachable from the operator's pods`, "Pass a shared backend.");
  if (backend) assertNoCredentials("--backend", backend, "--env");
  const toSecretRef = (key: string): object => ({ type: "Secret", secret: { name: secret, key } });
  const isCloud = !backend || /^https?:/.test(backend);
  const variables = flags.env ?? [isCloud ? "PULUMI_ACCESS_TOKEN" : "PULUMI_CONFIG_PASSPHRASE"];
  return {
    ...(gitTokenKey && { gitAuth: { accessToken: toSecretRef(gitTokenKey) } }),
    ...(gitSshKey && { gitAuth: { sshAuth: { sshPrivateKey: toSecretRef(gitSshKey) } } }),
    ...(backend && { backend }),
    envRefs: Object.fromEntries(variables.map((name) => [name, toSecretRef(name)])),
    // Steps detect drift without a refresh, but the upstream providers do not.
    refresh: true,
    continueResyncOnCommitMatch: true,
    resyncFrequencySeconds: resyncSeconds,
    ...((image ?? gitSshKey) && { workspaceTemplate: { spec: { image, podTemplate: buildPodTemplate(flags) } } }),
  };
}

/** The operator clones in the init container `fetch`, with go-git, which fails without a known_hosts file. */
function buildPodTemplate({ secret, gitSshKey, gitKnownHostsKey }: OperatorFlags): object | undefined {
  if (!gitSshKey) return undefined;
  const name = "git-known-hosts";
  const fetchContainer = {
    name: "fetch",
    env: [{ name: "SSH_KNOWN_HOSTS", value: `${KNOWN_HOSTS_DIRECTORY}/known_hosts` }],
    volumeMounts: [{ name, mountPath: KNOWN_HOSTS_DIRECTORY, readOnly: true }],
  };
  const volume = { name, secret: { secretName: secret, items: [{ key: gitKnownHostsKey, path: "known_hosts" }] } };
  // The CRD requires `containers`. The operator merges all three lists by name.
  return { spec: { containers: [{ name: "pulumi" }], initContainers: [fetchContainer], volumes: [volume] } };
}

/**
 * Pins a commit by default. The operator considers a prerequisite met while its last run succeeded, at any commit, until
 * its Stack changes. With a branch, all waves therefore apply a new commit at the same time.
 */
function buildSourceSpec(cwd: string, flags: OperatorFlags): object {
  const { repo, commit = "HEAD", branch, repoDir } = flags;
  const runGit = (...args: string[]): string | undefined => {
    const { status, stdout } = spawnSync("git", args, { cwd, encoding: "utf8" });
    return status === 0 ? stdout.trim() : undefined;
  };
  const projectRepo = repo ?? runGit("remote", "get-url", "origin");
  if (!projectRepo) throwInvalidFlag("--repo", "is required without a Git remote named origin", "Pass a URL.");
  assertNoCredentials("--repo", projectRepo, "--git-token-key");
  checkGitTransport(projectRepo, flags);
  const isFullHash = /^([\da-f]{40}|[\da-f]{64})$/.test(commit);
  const commitHash = isFullHash ? commit : runGit("rev-parse", "--verify", "--end-of-options", `${commit}^{commit}`);
  if (!branch && !commitHash) throwInvalidFlag("--commit", `${commit} is not in this repository`, "Pass a full hash.");
  const directory = repoDir ?? runGit("rev-parse", "--show-prefix");
  return { projectRepo, ...(branch ? { branch } : { commit: commitHash }), ...(directory && { repoDir: directory }) };
}

/** The operator accepts HTTPS with an optional token, and SSH with a key. It always logs in over SSH as `git`. */
function checkGitTransport(repo: string, { gitSshKey, branch }: OperatorFlags): void {
  // In Git's scp-like syntax, `user@host:path` is an SSH URL.
  const url = URL.parse(repo.includes("://") ? repo : repo.replace(/^([^/:]+):\/?/, "ssh://$1/"));
  if (!url || !["https:", "ssh:"].includes(url.protocol) || !/^\/[^/]+\/[^/]/.test(url.pathname))
    throwInvalidFlag("--repo", "or its default is not an HTTPS or SSH URL of OWNER/REPOSITORY", "Pass such a URL.");
  if (url.protocol === "https:") {
    if (gitSshKey) throwInvalidFlag("--git-ssh-key", "needs an SSH URL", "Pass one as --repo, or use --git-token-key.");
    return;
  }
  if (!gitSshKey) {
    const hint = "Pass --git-ssh-key. For --git-token-key or a public repository, pass an https:// URL as --repo.";
    throwInvalidFlag("--repo", "or its default is an SSH URL, which needs a key and cannot use a token", hint);
  }
  if (url.username && url.username !== "git")
    throwInvalidFlag("--repo", "or its default has an SSH user other than git", "Pass an https:// URL.");
  if (!branch) return;
  const message = `With --branch, the operator's own pod also connects to ${url.hostname}, and a Stack cannot give that pod host keys.`;
  const hint = "Mount a known_hosts file in that pod and set SSH_KNOWN_HOSTS to its path, or omit --branch.";
  console.error(`Warning: ${formatDiagnostic(createWarning("cli/operator-known-hosts", message, hint))}`);
}

/** The output is usually committed to Git, and a Stack is not protected like a Secret. */
function assertNoCredentials(flag: string, text: string, alternativeFlag: string): void {
  const url = URL.parse(text);
  const hasSecretParameter = [...(url?.searchParams.keys() ?? [])].some((key) => /pass|secret|token|^sig$/i.test(key));
  if (hasSecretParameter || url?.password || (url?.username && /^https?:$/.test(url.protocol)))
    throwInvalidFlag(
      flag,
      "or its default contains credentials",
      `Pass a URL without them, and use ${alternativeFlag}.`,
    );
}

/** If `text` is not a valid name, a hash suffix keeps the normalized name unique. */
function toObjectName(text: string): string {
  if (text.length <= MAX_NAME_LENGTH && /^[a-z]([a-z\d-]*[a-z\d])?$/.test(text)) return text;
  const normalized = text.toLowerCase().replace(/[^a-z\d]+/g, "-");
  return `${normalized.replace(/^(?![a-z])/, "s").slice(0, MAX_NAME_LENGTH - 9)}-${hash("sha256", text).slice(0, 8)}`;
}
