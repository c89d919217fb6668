# Comments on each pull request, and applies what is merged. docs/operate/git.md says how to set up the role.
name: cluster
on:
  pull_request:
    paths: [specs/**]
  push:
    branches: [main]
    paths: [specs/**]
  # This refreshes the snapshot, and carries on with a held group, so keep it within your drift budgets' hours.
  # Like any update, it rolls out a newer image if the spec's name for one has moved.
  # It runs when the cluster is awake, since a hibernated group has no canary.
  schedule: [{cron: "0 9 * * 1-5"}]
concurrency: cluster-${{ github.ref }}
permissions: {}
env:
  PROGRAM: github.com/kops-karpenter/kops-karpenter/cmd/kops-karpenter@${{ vars.KOPS_KARPENTER_VERSION }}
jobs:
  plan:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    permissions: {contents: read, pull-requests: write}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/checkout@v5
        with: {ref: "${{ github.base_ref }}", path: base}
      - uses: actions/setup-go@v6
        with: {go-version: stable, cache: false}
      - run: go install "$PROGRAM"
      - uses: actions/cache/restore@v4
        with: {path: snapshot.json, key: snapshot-}
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          if [ ! -d base/specs ]; then exec kops-karpenter simulate -f specs/; fi
          if [ -f snapshot.json ]; then set -- --snapshot snapshot.json; fi
          kops-karpenter diff --from base/specs/ -f specs/ "$@" -o markdown > plan.md || status=$?
          gh pr comment ${{ github.event.number }} --body-file plan.md --edit-last --create-if-none
          exit "${status:-0}"
  apply:
    if: github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    permissions: {contents: read, id-token: write}
    env:
      KOPS_STATE_STORE: s3://state
      KOPS_CLUSTER_NAME: shop.example.com
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with: {go-version: stable, cache: false}
      - run: go install "$PROGRAM"
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.AWS_ROLE }}
          # The session must outlast a rollout.
          role-duration-seconds: 14400
          aws-region: us-east-1
      - run: kops-karpenter update cluster -f specs/ --yes
      # A new cluster has no API server yet.
      - id: snapshot
        run: kops-karpenter snapshot > snapshot.json
        continue-on-error: true
      - if: steps.snapshot.outcome == 'success'
        uses: actions/cache/save@v4
        with: {path: snapshot.json, key: "snapshot-${{ github.run_id }}"}
