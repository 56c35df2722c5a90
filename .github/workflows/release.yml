# A tag such as v0.1.0 becomes a release with the source archive and the wheels built from it.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch: # builds, and releases nothing

permissions:
  contents: read

jobs:
  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - name: The tag is the version
        if: github.event_name == 'push'
        run: test -f "dist/unspool-${GITHUB_REF_NAME#v}.tar.gz"
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist

  wheels:
    needs: source
    strategy:
      matrix:
        machine: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.machine }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: source
      # pyproject.toml says which wheels, and how each is tried.
      - run: pipx run 'cibuildwheel>=4,<5' --output-dir dist unspool-*.tar.gz
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.machine }}
          path: dist

  release:
    if: github.event_name == 'push'
    needs: wheels
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
