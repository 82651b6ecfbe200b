#!/usr/bin/env bash
# Install the package outside the checkout, from a built wheel and from a git URL, and run preshape fit each time.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
python=$(cd "$(dirname "$1")" && pwd)/python
temporary_directory=$(mktemp -d)
trap 'rm -rf "$temporary_directory"' EXIT
cd "$temporary_directory"

"$python" -m build --wheel --outdir dist "$root" > /dev/null
"$python" -m venv venv
for source in dist/*.whl "git+file://$root"; do
    venv/bin/pip install --quiet "$source"
    venv/bin/preshape fit "$root/examples/data/gorillas.csv" --out out --seed 0 --overwrite
    test -s out/report.html
    venv/bin/pip uninstall --quiet --yes preshape
done
