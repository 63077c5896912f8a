import { readdirSync, readFileSync, readlinkSync } from "node:fs";
import { hostname } from "node:os";

/** Identifies this process, so that another process on the same host can check whether it has exited. */
export function getProcessIdentity(): string {
  return `${getHostId()}/${process.pid}`;
}

export function hasProcessExited(identity: string): boolean {
  const [host, pid] = identity.split("/");
  return host === getHostId() && !isRunning(Number(pid));
}

/** For a process that leads a group, and may be a wrapper script whose child outlives it. */
export function hasProcessGroupExited(identity: string): boolean {
  if (!hasProcessExited(identity)) return false;
  const groupId = Number(identity.split("/")[1]);
  try {
    process.kill(-groupId, 0);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "ESRCH";
  }
  // The group may have only zombies. In /proc/PID/stat, the state, the parent and the group follow the command name.
  const liveMember = new RegExp(`\\) [^ZX] \\d+ ${groupId} [^)]*$`);
  return process.platform === "linux" && !readdirSync("/proc").some((pid) => liveMember.test(readProcessStat(pid)));
}

function readProcessStat(pid: string): string {
  try {
    return readFileSync(`/proc/${pid}/stat`, "utf8");
  } catch {
    return "";
  }
}

export function isRunning(pid: number): boolean {
  try {
    process.kill(pid, 0);
    // In a container without an init, nothing reaps an orphan, and a zombie process still accepts signals.
    return process.platform !== "linux" || !/\) [ZX] [^)]*$/.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "EPERM";
  }
}

/** Containers and machines can share a host name without sharing a PID namespace. */
export function getHostId(): string {
  if (process.platform !== "linux") return hostname();
  const bootId = readFileSync("/proc/sys/kernel/random/boot_id", "utf8").slice(0, 8);
  return `${hostname()}:${bootId}:${readlinkSync("/proc/self/ns/pid").replace(/\D/g, "")}`;
}
