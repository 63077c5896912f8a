# Previews every stack, maintains one comment on the pull request, and saves the plans for up.yml.
name: Preview
on: pull_request # Never pull_request_target: a preview runs the branch's code.

permissions: {}

concurrency:
  group: preview-${{ github.event.pull_request.number }}
  cancel-in-progress: true

jobs:
  preview:
    # Forks and Dependabot get no secrets. To preview such a change, review it and push it to a branch here.
    if: github.event.pull_request.head.repo.full_name == github.repository && github.actor != 'dependabot[bot]'
    runs-on: ubuntu-latest
    timeout-minutes: 20
    environment: preview # Its KUBECONFIG has a context for each stack, with the role in rbac/preview.yaml.
    permissions:
      contents: read
      pull-requests: write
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
      - name: Preview
        env:
          KUBECONFIG: ${{ runner.temp }}/kubeconfig
          KUBECONFIG_TEXT: ${{ secrets.KUBECONFIG }}
          PULUMI_ACCESS_TOKEN: ${{ secrets.PULUMI_ACCESS_TOKEN }}
        run: |
          (umask 077 && printf '%s\n' "$KUBECONFIG_TEXT" >"$KUBECONFIG")
          npx --no -- runbook preview --stack staging --stack production --markdown --save-plan plans >report.md
      - name: Comment
        if: ${{ !cancelled() && hashFiles('report.md') != '' }} # Also after a failed preview
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: npx --no -- runbook comment report.md
      - uses: actions/upload-artifact@v4
        with:
          name: plans
          path: plans
          if-no-files-found: error
