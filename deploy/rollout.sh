#!/usr/bin/env bash
# Starts a version's workers, cuts over to it, and drains, retires and stops the other versions.
# It is safe to run again after any failure. Its settings are in docs/operations.md.
#
# A driver defines `start_workers VERSION`, `stop_workers VERSION` and `helix_deploy ARGUMENT...`.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
if [[ $# != 2 || ! -f $here/drivers/$1.sh || ! $2 =~ ^[a-z0-9]+([.-][a-z0-9]+)*$ ]]; then
  echo "usage: rollout.sh kubernetes|compose|local VERSION" >&2
  echo "VERSION is lower-case letters and digits, with dots or hyphens between them." >&2
  exit 2
fi
VERSION=$2
: "${WORKERS:=2}" "${START_TIMEOUT:=300}" "${DRAIN_TIMEOUT:=1800}"

# shellcheck source=/dev/null
source "$here/drivers/$1.sh"

old_versions() {
  helix_deploy status --json | python3 -c '
import json, sys
for version in json.load(sys.stdin)["versions"]:
    is_gone = version["stage"] == "retired" and not version["workers"]
    if version["named"] and not version["is_current"] and not is_gone:
        print(version["name"])'
}

echo "Starting the workers of $VERSION." >&2
start_workers "$VERSION"
helix_deploy cutover "$VERSION" --wait "$START_TIMEOUT"
if [[ ${KEEP_OLD:-} == 1 ]]; then
  exit 0
fi

drain=(--timeout "$DRAIN_TIMEOUT")
if [[ ${MIGRATE:-} == 1 ]]; then
  drain+=(--migrate)
fi
versions=$(old_versions)
while read -r -u 3 old; do
  [[ $old ]] || continue
  helix_deploy drain "$old" "${drain[@]}"
  # Retiring is refused if a run has slipped in, so it comes while the workers are still there.
  helix_deploy retire "$old"
  stop_workers "$old"
done 3<<<"$versions"
