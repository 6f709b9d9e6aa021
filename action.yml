name: agentproxy
description: Run a coding agent unattended, with a command guard, limits and a true exit code

inputs:
  prompt:
    description: What to ask. It is passed as data, never through a shell
    required: true
  input-file:
    description: A file whose text follows the prompt, such as a diff
  provider:
    description: The agent, such as claude. The default is opencode
  model:
    description: The model, as that agent names it
  agent:
    description: One of the agent's profiles, such as plan
  on-ask:
    description: What to do when the agent asks, deny or allow
  max-cost:
    description: The most to spend, in US dollars
  max-steps:
    description: The most model calls
  timeout:
    description: The longest time, such as 15m
  schema:
    description: A JSON Schema file that the answer must fit
  patch:
    description: A file to write the changes to
  args:
    description: More arguments for `agentproxy run`, one a line

outputs:
  answer:
    description: The final answer, or its JSON if there is a schema
    value: ${{ steps.run.outputs.answer }}
  changed:
    description: Whether a patch was written that is not empty, true or false
    value: ${{ steps.run.outputs.changed }}
  cost:
    description: What the turn cost, in US dollars
    value: ${{ steps.run.outputs.cost }}
  exit-code:
    description: The exit code of `agentproxy run`
    value: ${{ steps.run.outputs.exit-code }}
  result-file:
    description: The path of a file with the whole result as JSON
    value: ${{ steps.run.outputs.result-file }}
  session-id:
    description: The session, for `agentproxy sessions resume`
    value: ${{ steps.run.outputs.session-id }}

runs:
  using: composite
  steps:
    - name: Build agentproxy unless it is installed
      shell: bash
      # From its own folder, so that the job's repository cannot configure cargo.
      run: command -v agentproxy || (cd "$GITHUB_ACTION_PATH" && cargo install --locked --path .)
    - id: run
      name: Run the agent
      shell: bash
      env:
        INPUT_PROMPT: ${{ inputs.prompt }}
        INPUT_FILE: ${{ inputs.input-file }}
        INPUT_PROVIDER: ${{ inputs.provider }}
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_AGENT: ${{ inputs.agent }}
        INPUT_ON_ASK: ${{ inputs.on-ask }}
        INPUT_MAX_COST: ${{ inputs.max-cost }}
        INPUT_MAX_STEPS: ${{ inputs.max-steps }}
        INPUT_TIMEOUT: ${{ inputs.timeout }}
        INPUT_SCHEMA: ${{ inputs.schema }}
        INPUT_PATCH: ${{ inputs.patch }}
        INPUT_ARGS: ${{ inputs.args }}
      run: exec "$GITHUB_ACTION_PATH/assets/action.sh"
