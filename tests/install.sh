#!/usr/bin/env bash
# Installs the last commit as users would, and tries it away from the checkout.
set -euo pipefail
python=${1:-python3}
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"$python" -m venv venv
export PATH="$scratch/venv/bin:$PATH" PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1
export XDSL_RELAX_CACHE="$scratch/cache"
unset XDSL_RELAX_CACHE_GB
git clone --quiet "$root" clone

try() {
  xdsl-opt clone/examples/seed-ops.mlir -p relax-to-loops -o loops.mlir
  relax-run loops.mlir --backend interpreter >interpreted
  relax-opt clone/examples/seed-ops.mlir -o printed.mlir
  relax-run printed.mlir | diff interpreted -
  grep --quiet '^result7: int32 (2, 3)$' interpreted
  relax-run printed.mlir | diff interpreted -  # from the cache
  relax-export printed.mlir -o model
  python clone/examples/custom_ops.py
  echo "$(python --version), $1: works"
}

pip wheel --no-deps ./clone
pip install ./xdsl_relax-*.whl
try "a wheel, without onnx"
touch model.onnx
(relax-run model.onnx 2>&1 || true) | grep --quiet 'need the `onnx` package'

pip uninstall --yes xdsl-relax
pip install "git+file://$root" onnx
try "a git URL"
python - <<'PYTHON'
import onnx

header = '<ir_version: 9, opset_import: ["" : 18]>'
onnx.save(onnx.parser.parse_model(header + "g (float[2] x) => (float[2] y) { y = Relu(x) }"), "m.onnx")
PYTHON
xdsl-opt m.onnx | grep relax.nn.relu
