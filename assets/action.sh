#!/usr/bin/env bash
# The step of action.yml. Its inputs arrive in variables, and are never read as shell code.
set -euo pipefail

args=(--json --install --stdin)
option() { [ -z "$2" ] || args+=("--$1=$2"); }
option provider "$INPUT_PROVIDER"
option model "$INPUT_MODEL"
option agent "$INPUT_AGENT"
option on-ask "$INPUT_ON_ASK"
option max-cost "$INPUT_MAX_COST"
option max-steps "$INPUT_MAX_STEPS"
option timeout "$INPUT_TIMEOUT"
option schema "$INPUT_SCHEMA"
option patch "$INPUT_PATCH"
while IFS= read -r line; do
  [ -z "$line" ] || args+=("$line")
done <<< "$INPUT_ARGS"

folder=$(mktemp -d "$RUNNER_TEMP/agentproxy.XXXXXX")
result="$folder/result.json"
printf '%s' "$INPUT_PROMPT" > "$folder/prompt"
[ -z "$INPUT_FILE" ] || { printf '\n\n'; cat -- "$INPUT_FILE"; } >> "$folder/prompt"

code=0
agentproxy run "${args[@]}" < "$folder/prompt" > "$result" || code=$?
# As JSON, which the runner cannot take for a command.
[ "$code" -eq 0 ] || cat "$result"

# The model cannot guess this, so no answer can end its own value early.
end=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
output() { printf '%s<<%s\n%s\n%s\n' "$1" "$end" "$2" "$end" >> "$GITHUB_OUTPUT"; }
field() { jq -r "$1" "$result"; }
if [ -n "$INPUT_SCHEMA" ]; then
  output answer "$(field 'if has("output") then .output | tojson else "" end')"
else
  output answer "$(field '.answer // ""')"
fi
output changed "$([ -s "$(field '.patch // ""')" ] && echo true || echo false)"
output cost "$(field '.usage.costUsd // 0')"
output exit-code "$code"
output result-file "$result"
output session-id "$(field '.sessionId // ""')"
exit "$code"
