// Generated from the section's schema by `npm test -- --project unit test/docs --update`.
import type { Input } from "@pulumi/pulumi";

/** The arguments of `CertificateReady`, which are also the keys of an entry of `runbooks:certificates`. */
export interface CertificateReadyArgs {
  /** A cert-manager Certificate, as `namespace/name`. Its Secret is checked too. */
  certificate?: Input<string | undefined>;
  /** A TLS Secret, as `namespace/name`. */
  secret?: Input<string | undefined>;
  /** An HTTPS endpoint. With `certificate` or `secret`, the endpoint must serve that certificate. */
  url?: Input<string | undefined>;
  /** The address to connect to, like curl's `--resolve`. TLS still verifies the host of `url`. */
  address?: Input<string | undefined>;
  /** Host names or IP addresses to require, in addition to the host of `url` and the Certificate's own. */
  names?: Input<string[] | undefined>;
  /** The minimum remaining validity of the whole chain, such as `30d`. @default "0s" */
  minRemaining?: Input<string | undefined>;
  /** A PEM file with the only CAs to trust. Default: `ca.crt`, else a root in `tls.crt`, else Node's CAs. */
  caFile?: Input<string | undefined>;
  /** Files to download from the endpoint. */
  files?: Input<Files[] | undefined>;
  /** The directory to save `files` in. If unset, they are only verified. */
  directory?: Input<string | undefined>;
  /** Timeout for the wait and the downloads. @default "10m" */
  timeout?: Input<string | undefined>;
}

interface Files {
  /** The file's path on the endpoint. */
  path: string;
  /** Waits until the file has this checksum. */
  sha256?: string;
  /** A larger file is an error. At most `1GiB`. @default "64MiB" */
  maxSize?: string;
  /** The file's name in `directory` and in the outputs. Default: the last segment of `path`. */
  saveAs?: string;
}
