# Builds each platform's VSIX on that platform, and runs the editor suite on it in desktop VS Code.
name: VSIX

on:
  push:
    branches: [main]
    tags: ['v*']
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  # Each VSIX ships the Node that built it.
  NODE_VERSION: 22

jobs:
  vsix:
    name: ${{ matrix.target }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: linux-x64, os: ubuntu-24.04 }
          - { target: linux-arm64, os: ubuntu-24.04-arm }
          - { target: darwin-arm64, os: macos-15 }
          - { target: win32-x64, os: windows-2025 }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: ${{ env.NODE_VERSION }}
          cache: npm
      - uses: actions/setup-python@v5
        with:
          python-version: '3.13'
      - name: Install PyTorch
        run: python -m pip install torch==2.14.1
      - name: Install a display and a software Vulkan driver
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update
          sudo apt-get install -y xvfb libvulkan1 mesa-vulkan-drivers
      - name: Build the VSIX, and run the editor suite on its contents
        run: ${{ runner.os == 'Linux' && 'xvfb-run -a' || '' }} npm test -- desktop
      - uses: actions/upload-artifact@v4
        with:
          name: attnscope-${{ matrix.target }}
          path: attnscope-${{ matrix.target }}-*.vsix
          if-no-files-found: error

  packages:
    name: tarball, wheel and untested targets
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: ${{ env.NODE_VERSION }}
          cache: npm
      - uses: actions/setup-python@v5
        with:
          python-version: '3.13'
      # The editor suite needs PyTorch, which PyPI lacks for these two.
      - run: npm run package -- darwin-x64 win32-arm64
      - run: npm pack
      - run: python -m pip wheel --no-deps ./dist/probe
      - uses: actions/upload-artifact@v4
        with:
          name: attnscope-packages
          path: |
            attnscope-*.vsix
            attnscope-*.tgz
            attnscope-*.whl
          if-no-files-found: error
