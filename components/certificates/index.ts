import { defineClusterComponent } from "../runbook.ts";
import type { CertificateReadyArgs } from "./args.ts";
import type { CertificateReadyOutputs } from "./plan.ts";

export type { CertificateReadyArgs, CertificateReadyOutputs };

/** Waits for a certificate in the cluster or on an endpoint, and downloads files over the verified connection. */
export class CertificateReady extends defineClusterComponent<CertificateReadyArgs, CertificateReadyOutputs>(
  "certificates",
) {}
