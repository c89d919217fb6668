# Takes the Karpenter groups to no nodes on weekday evenings, and wakes them on weekday mornings. The times are UTC.
name: nights
on:
  schedule: [{cron: "0 19 * * 1-5"}, {cron: "30 6 * * 1-5"}]
  # A run by hand wakes the cluster.
  workflow_dispatch:
concurrency: cluster-${{ github.ref }}
permissions: {id-token: write}
env:
  KOPS_STATE_STORE: s3://state
  KOPS_CLUSTER_NAME: staging.example.com
  PROGRAM: github.com/kops-karpenter/kops-karpenter/cmd/kops-karpenter@${{ vars.KOPS_KARPENTER_VERSION }}
jobs:
  switch:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/setup-go@v6
        with: {go-version: stable, cache: false}
      - run: go install "$PROGRAM"
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.AWS_ROLE }}
          aws-region: us-east-1
      - if: github.event.schedule == '0 19 * * 1-5'
        run: kops-karpenter hibernate cluster --yes
      - if: github.event.schedule != '0 19 * * 1-5'
        run: kops-karpenter wake cluster --yes
