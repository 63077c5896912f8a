# After a merge, updates staging and then production. It makes only the changes in the pull request's plans.
name: Up
on:
  push:
    branches: [main]

permissions: {}

concurrency:
  group: up # One at a time, and never cancelled half-way.

jobs:
  up:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    environment: deploy # Limit it to main. Its KUBECONFIG has the role in rbac/up.yaml.
    permissions:
      actions: read
      contents: read
      pull-requests: read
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
      - name: Download the reviewed plans
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          head=$(gh api "repos/$GITHUB_REPOSITORY/commits/$GITHUB_SHA/pulls" --jq 'map(select(.merged_at))[0].head.sha // ""')
          run=$(gh run list --workflow preview.yml --commit "${head:?This commit came from no pull request.}" \
            --status success --limit 1 --json databaseId --jq '.[0].databaseId // ""')
          gh run download "${run:?The pull request has no successful preview.}" --name plans --dir "$RUNNER_TEMP/plans"
      - name: Update
        env:
          KUBECONFIG: ${{ runner.temp }}/kubeconfig
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG }}
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
        run: |
          (umask 077 && printf '%s\n' "$KUBECONFIG_TEXT" >"$KUBECONFIG")
          exec npx --no -- runbook rollout up staging production --yes --plan "$RUNNER_TEMP/plans"
