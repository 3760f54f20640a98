name: macOS

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    name: Apple silicon, MLXC=${{ matrix.mlxc }}
    runs-on: macos-15
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        mlxc: [system, bridge]
    env:
      MLXC: ${{ matrix.mlxc }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install mlx-c
        if: matrix.mlxc == 'system'
        run: brew update && brew install mlx-c
      - run: make build
      - run: build/bin/sluice doctor
      - run: make package test-package
      - run: make install
      - name: Run the installed command
        run: ~/.local/bin/sluice doctor
      - run: make uninstall
      - uses: actions/upload-artifact@v4
        with:
          name: Sluice-${{ matrix.mlxc }}
          path: build/bin/Sluice.dmg
          if-no-files-found: error
      - run: make test
