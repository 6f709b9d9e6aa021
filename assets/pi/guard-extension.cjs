// Pi has no approvals of its own, so each shell command is put to agentproxy as a dialog.
// It is CommonJS, which Pi loads without compiling it first.

/**
 * @typedef {{ toolName: string, input: { command?: unknown } }} Call
 * @typedef {(title: string, text: string, options: { signal?: unknown }) => Promise<string | undefined>} Dialog
 * @typedef {{ ui: { input: Dialog }, signal?: unknown }} Context
 * @typedef {(call: Call, context: Context) => Promise<{ block: true, reason: string } | undefined>} Handler
 * @param {{ on: (event: "tool_call", handler: Handler) => void }} pi
 */
module.exports = function guard(pi) {
  pi.on("tool_call", async (call, context) => {
    if (call.toolName !== "bash" && call.toolName !== "powershell") return undefined;
    const verdict = await context.ui.input("agentproxy-guard", String(call.input.command), { signal: context.signal });
    return verdict === "allowed" ? undefined : { block: true, reason: verdict ?? "The command guard did not answer." };
  });
};
