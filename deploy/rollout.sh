#!/usr/bin/env bash
# Starts a version's workers, cuts over to it, and drains, retires and stops the other versions.
# Before the cutover it can replay a sample of sessions, and try the version as a canary.
# It is safe to run again after any failure. Its settings are in docs/operate/deploy.md.
#
# A driver defines `start_workers VERSION`, `stop_workers VERSION`, `helix_deploy ARGUMENT...`, and
# `helix_replay ARGUMENT...`, which runs `helix replay` with the new version's app.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
if [[ $# != 2 || ! -f $here/drivers/$1.sh || ! $2 =~ ^[a-z0-9]+([.-][a-z0-9]+)*$ ]]; then
  echo "usage: rollout.sh kubernetes|compose|local VERSION" >&2
  echo "VERSION is lower-case letters and digits, with dots or hyphens between them." >&2
  exit 2
fi
VERSION=$2
: "${WORKERS:=2}" "${START_TIMEOUT:=300}" "${DRAIN_TIMEOUT:=1800}"
: "${CANARY_TIME:=600}" "${CANARY_TIMEOUT:=3600}" "${CANARY_POLL:=10}"
NEEDS_ATTENTION=5 ROLLED_BACK=7

for name in CANARY_TIME CANARY_TIMEOUT CANARY_POLL REPLAY; do
  if [[ ! ${!name:-0} =~ ^(0|[1-9][0-9]*)$ ]]; then
    echo "$name is a whole number, not '${!name}'." >&2
    exit 2
  fi
done
if [[ ${ROLLBACK_IF:-}${MIN_RUNS:-} && ! ${CANARY:-}${CANARY_TAG:-} ]]; then
  echo "ROLLBACK_IF and MIN_RUNS are for a canary. Set CANARY or CANARY_TAG too." >&2
  exit 2
fi
share='(100|[1-9][0-9]?(\.[0-9]+)?|0\.0*[1-9][0-9]*)'
if [[ ${CANARY:-} && ! $CANARY =~ ^\ *$share(\ +$share)*\ *$ ]]; then
  echo "CANARY is percentages above 0 and at most 100, such as '5 25', not '$CANARY'." >&2
  exit 2
fi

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

# Prints what VERSION is: current, rolled_back, standing_by, or a canary that is sound or unproven.
standing() {
  helix_deploy status --json | python3 -c '
import json, sys
status, version = json.load(sys.stdin), sys.argv[1]
canary, ended, found = status["canary"], status["last_canary"], status["comparison"]
if status["current"] == version:
    print("current")
elif canary and canary["version"] == version:
    rule, turns = canary["rollback_if"], found["canary"]["turns"]
    failed = sum(found["canary"]["failures"].values())
    is_sound = not rule or turns >= rule["min_runs"] and failed / turns <= rule["failure_rate"]
    print("sound" if is_sound else "unproven")
else:
    print("rolled_back" if ended and ended["version"] == version else "standing_by")' "$VERSION"
}

remove() {
  local -a drain=(--timeout "$DRAIN_TIMEOUT")
  if [[ ${MIGRATE:-} == 1 ]]; then
    drain+=(--migrate)
  fi
  helix_deploy drain "$1" "${drain[@]}"
  # Retiring is refused if a run has slipped in, so it comes while the workers are still there.
  helix_deploy retire "$1"
  stop_workers "$1"
}

give_up() {
  helix_deploy status
  echo "The canary was rolled back. Removing $VERSION." >&2
  remove "$VERSION"
  exit "$ROLLED_BACK"
}

replay_a_sample() {
  local -a options
  local status=0
  read -r -a options <<<"${REPLAY_OPTIONS:-}"
  helix_replay --sample "$REPLAY" --seed "$VERSION" --allow-empty ${options[@]+"${options[@]}"} ||
    status=$?
  if ((status)); then
    echo "The replay didn't pass, so $VERSION gets no traffic. To go on, run without REPLAY." >&2
    exit "$status"
  fi
}

# Runs `cutover`. A canary may be rolled back at any moment, and this never undoes that.
cut_over() {
  if [[ $state != sound && $state != unproven ]]; then
    helix_deploy cutover "$VERSION" --wait "$START_TIMEOUT" "$@"
    return
  fi
  local status=0
  helix_deploy cutover "$VERSION" --wait "$START_TIMEOUT" --if-canary "$@" || status=$?
  ((status)) || return 0
  state=$(standing)
  case $state in
    current) ;;
    sound | unproven) exit "$status" ;;
    *) give_up ;;
  esac
}

# Gives VERSION a share, and waits until it has had that for CANARY_TIME and is known to be sound.
try_as_canary() {
  cut_over "$@" ${CANARY_TAG:+"--tag=$CANARY_TAG"} \
    ${ROLLBACK_IF:+"--rollback-if=$ROLLBACK_IF"} ${MIN_RUNS:+"--min-runs=$MIN_RUNS"}
  local enough=$((SECONDS + CANARY_TIME))
  while true; do
    state=$(standing)
    case $state in
      current) return ;;
      sound) ((SECONDS < enough)) || return 0 ;;
      unproven)
        if ((SECONDS >= enough + CANARY_TIMEOUT)); then
          helix_deploy status
          echo "$VERSION hasn't proved sound yet. It stays a canary. Run this again later." >&2
          exit "$NEEDS_ATTENTION"
        fi
        ;;
      *) give_up ;;
    esac
    sleep "$CANARY_POLL"
  done
}

echo "Starting the workers of $VERSION." >&2
start_workers "$VERSION"
state=standing_by
if [[ ${REPLAY:-}${CANARY:-}${CANARY_TAG:-} ]]; then
  state=$(standing)
fi
if [[ $state == rolled_back && ${CANARY:-}${CANARY_TAG:-} ]]; then
  give_up # That happened since an earlier run of this script was cut off.
fi
if [[ ${REPLAY:-0} != 0 && ($state == standing_by || $state == rolled_back) ]]; then
  replay_a_sample
fi
if [[ $state != current && ${CANARY_TAG:-} ]]; then
  try_as_canary
fi
for percent in ${CANARY:-}; do
  [[ $state == current ]] || try_as_canary "--percent=$percent"
done

cut_over
if [[ ${KEEP_OLD:-} == 1 ]]; then
  exit 0
fi
versions=$(old_versions)
while read -r -u 3 old; do
  [[ $old ]] || continue
  remove "$old"
done 3<<<"$versions"
