name: Wheels

on:
  workflow_dispatch:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - if: runner.os == 'macOS'
        uses: mamba-org/setup-micromamba@v3
        with:
          micromamba-root-path: ${{ runner.temp }}/micromamba
          environment-name: openmp
          create-args: --channel conda-forge llvm-openmp=22
          init-shell: none
      - run: pip install "cibuildwheel>=3.1,<4"
      - run: cibuildwheel --output-dir wheelhouse
        env:
          OPENMP_PREFIX: ${{ runner.temp }}/micromamba/envs/openmp
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz
