# Fails if a cluster has drifted from its stack. The report becomes the job summary.
name: Drift
on:
  schedule:
    - cron: 17 3 * * *
  workflow_dispatch:

permissions: {}

jobs:
  drift:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    environment: preview
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-node@v5
        with:
          node-version: 26
          cache: npm
      - uses: pulumi/actions@v6 # Without a command, it only installs Pulumi.
      - run: npm ci
      - name: Detect drift
        env:
          KUBECONFIG: ${{ runner.temp }}/kubeconfig
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG }}
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
        run: |
          (umask 077 && printf '%s\n' "$KUBECONFIG_TEXT" >"$KUBECONFIG")
          npx --no -- runbook preview --stack staging --stack production --markdown --detailed-exit-code >>"$GITHUB_STEP_SUMMARY"
