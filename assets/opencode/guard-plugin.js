// Makes OpenCode 2 ask about each shell command that it would allow, so that the guard can look first.
// A command that the user's config denies never gets here.

const id = "agentproxy.guard";

/**
 * @typedef {{ action: string, effect: "allow" | "ask" | "deny", message?: string }} Evaluation
 * @typedef {{ hook: (name: "evaluate", change: (evaluation: Evaluation) => void) => unknown }} Permission
 */

export default {
  id,
  /** @param {{ permission: Permission }} context */
  setup({ permission }) {
    permission.hook("evaluate", (evaluation) => {
      if (evaluation.action === "shell" && evaluation.effect === "allow") {
        evaluation.effect = "ask";
        evaluation.message = id;
      }
    });
  },
};
