name: Newest agents
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
permissions:
  contents: read
jobs:
  conformance:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - run: rustup update stable && rustup default stable
      - run: cargo test --locked --test e2e conformance
        env:
          NEWEST_AGENTS: "1"
