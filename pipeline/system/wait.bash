# Makes a background job's failure the script's. Bash's own `wait` drops every status but that of its last argument.
# $1 is a temporary folder. A subshell can't wait for its parent's jobs, so each shell has a list of its own.

BASH_ARGV0=bash
_kp_folder=$1
_kp_newest=
_kp_killed=143  # by `kill`, which is how a script ends a job that it has done with, such as a server
_kp_broken_pipe=141  # how the `yes` of `head <(yes)` ends
_kp_unknown=127

_kp_list_jobs() {
  jobs -p >>"$_kp_folder/jobs.$BASHPID"
}

# Fails if any of the jobs did, unless with the status $1.
_kp_wait_for() {
  local excused=$1 pid status worst=0 list=$_kp_folder/jobs.$BASHPID
  for pid in "${@:2}"; do
    status=0
    builtin wait "$pid" 2>"$list.error" || status=$?
    # Both ends of a pipeline are listed, and bash knows only the last once it has been waited for.
    if ((excused && status == _kp_unknown)) && [[ -s $list.error ]]; then continue; fi
    cat "$list.error" >&2
    ((status == 0 || status == excused)) || worst=$status
    sed -i "/^$pid\$/d" "$list"
  done
  return "$worst"
}

wait() {
  _kp_list_jobs
  local list=$_kp_folder/jobs.$BASHPID status=0
  if (($# == 0)); then
    _kp_wait_for "$_kp_killed" $(sort -u "$list")
  elif [[ $* != *[!0-9\ ]* ]]; then
    _kp_wait_for 0 "$@"
  else
    builtin wait "$@" || { status=$? && jobs -p >"$list"; }  # the script has seen this failure for itself
    return "$status"
  fi
}

# A job that still holds the script's output is waited for in any case. Any other that is running is a daemon.
_kp_finish() {
  _kp_list_jobs
  local pid pids=()
  for pid in $(sort -u "$_kp_folder/jobs.$$"); do
    if [[ ! -e /proc/$pid/fd/2 || /proc/$pid/fd/2 -ef /proc/$$/fd/2 ]]; then pids+=("$pid"); fi
  done
  _kp_wait_for "$_kp_killed" "${pids[@]}" || exit
}

# Bash drops a job that a signal has killed from its table, so each is listed as it starts, or at once if it is gone.
# $! may also be a process substitution, which is no job.
_kp_list_newest() {
  local list=$_kp_folder/jobs.$BASHPID
  touch "$list"
  jobs -p >"$list.now"
  if grep -qvxFf "$list" "$list.now"; then
    cat "$list.now" >>"$list"
  elif [[ -e /proc/$! ]] || builtin wait "$!" || (($? <= 128 || $? == _kp_broken_pipe)); then
    return 0
  fi
  echo "$!" >>"$list"
}

set -o functrace
trap '{ [[ ${!:-} == "$_kp_newest" ]] || { _kp_newest=$!; _kp_list_newest; }; } 2>/dev/null' DEBUG
trap '(($?)) || _kp_finish' EXIT
