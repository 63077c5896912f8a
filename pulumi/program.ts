import { isDeepStrictEqual } from "node:util";
import type { ClusterConfig } from "../config/cluster-schema.ts";
import { memoizeStepLoader, type StepLoader } from "../config/section.ts";
import { openSession, type Session } from "../reconciler/session.ts";
import { EntryTracker } from "./entry-tracker.ts";
import { Preflight } from "./preflight.ts";
import { logUnchecked } from "./program-log.ts";
import { RunContext } from "./run-context.ts";
import * as pulumi from "./sdk.ts";
import { StackState } from "./stack-state.ts";
import { DYNAMIC_TYPE_PREFIX } from "./stored-properties.ts";

/** The objects that all components of one run of a Pulumi program share. */
export class Program {
  static readonly #byRunKey = new WeakMap<object, Program>();

  readonly context = new RunContext();
  readonly state: StackState;
  readonly entries: EntryTracker;
  readonly preflight: Preflight;
  /** A session that the host process has opened while the engine booted, for the Cluster with the same config. */
  earlySession: { config: ClusterConfig; session: Promise<Session> } | undefined;
  #providerStart: Promise<void> | undefined;

  private constructor(loadStep: StepLoader) {
    this.state = new StackState(
      memoizeStepLoader(loadStep),
      (message) => logUnchecked(this.context, message),
      this.context.isStartedByCli && !this.context.request.defersCheckpoints,
    );
    this.entries = new EntryTracker(this.context, this.state);
    this.preflight = new Preflight(this.context, this.state, this.entries);
    for (const key of pulumi.getSecretConfigKeys()) this.context.redactor.addEscapedSecrets(pulumi.allConfig()[key]);
  }

  /** For the public constructors, to which a user passes no context. All other code receives it as an argument. */
  static getCurrent(loadStep: StepLoader): Program {
    return Program.#byRunKey.getOrInsertComputed(pulumi.getRunKey(), () => new Program(loadStep));
  }

  openSession(config: ClusterConfig): Promise<Session> {
    const { earlySession } = this;
    return earlySession && isDeepStrictEqual(earlySession.config, config) ? earlySession.session : openSession(config);
  }

  /**
   * The engine starts the provider on first use, which would be after the preflight. The invocation of a function, which
   * fails because the provider has none, starts the provider in parallel with the preflight.
   */
  startProvider(): Promise<void> {
    // The engine answers no invocation while it starts a provider, so a later read of the state would delay the preflight.
    return (this.#providerStart ??= this.state.waitForInvocations().then(() => {
      pulumi.invoke(`${DYNAMIC_TYPE_PREFIX}start`, {}).catch(() => {});
    }));
  }
}
