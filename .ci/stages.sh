# Runs stages two at a time, in the order given. The script that sources this sets $logs.

# Each stage gets a process group that can be ended, and does not ignore SIGINT as "&" would have it.
set -m
stages=()

# stage FUNCTION: starts the function once there is room. Its output is printed when it ends.
stage() {
  while [ "$(jobs -rp | wc -l)" -ge 2 ]; do sleep 0.2; done
  stages+=("$1")
  run_stage "$1" </dev/null &
}

run_stage() {
  local began=$SECONDS verdict=FAILED
  # In an "if", or before "||", the function would go on after a command of it had failed.
  set +e
  (set -e; "$1") >"$logs/$1.log" 2>&1
  [ $? = 0 ] && verdict=passed
  echo "$1 $verdict in $((SECONDS - began)) s, from $began s to $SECONDS s" >"$logs/$1.$verdict"
  flock "$logs" cat "$logs/$1.log" "$logs/$1.$verdict"
  rm "$logs/$1.log"
}

# Waits for the stages, and fails unless each has passed.
finish_stages() {
  wait
  for name in "${stages[@]}"; do
    [ -e "$logs/$name.passed" ] || return 1
  done
}

# At the exit: ends any stage that still runs, and lists them all.
report_stages() {
  for group in $(jobs -rp); do kill -- "-$group" || true; done
  wait
  for name in "${stages[@]}"; do
    if [ -e "$logs/$name.log" ]; then cat "$logs/$name.log"; fi
  done
  echo "--- $SECONDS s in all ---"
  for name in "${stages[@]}"; do
    cat "$logs/$name.passed" 2>/dev/null || cat "$logs/$name.FAILED" 2>/dev/null ||
      echo "$name DID NOT FINISH"
  done
}
