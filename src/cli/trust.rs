//! `trust`.

use serde_json::json;

use super::{context::Context, format};
use crate::{
    config::{self, Variables, trust::TrustStore},
    model::Result,
    provider,
    service::target::Setup,
};

pub fn run(context: &Context, revoke: bool) -> Result<()> {
    let store = TrustStore::new(&context.env);
    if revoke {
        // The config is not read, so that trust can be taken from a broken one too.
        let revoked = store.revoke(&context.named_workspace()?)?;
        let message = if revoked {
            "This workspace's config is no longer trusted."
        } else {
            "Nothing here was trusted."
        };
        return context.ui.report(json!({ "revoked": revoked }), || message.into());
    }
    let mut risks = Vec::new();
    let resolved = config::resolve(&context.env, &context.flags, |found| {
        risks.extend_from_slice(found);
        Ok(())
    })?;
    let config = resolved.config;
    risks.extend_from_slice(Setup::read(&config, &context.env, Variables::new(), &[])?.risks());
    // So that a script keeps working when only --provider changes. Each is listed, so none is trusted unseen.
    for other in provider::all(&config)
        .filter(|it| context.global.provider.is_none() && it.id() != config.default_provider)
    {
        risks.extend(
            other
                .survey(&context.env, &config.workspace_path, &[])
                .into_iter()
                .flat_map(|survey| survey.risks),
        );
    }
    store.remember(&risks)?;
    context.ui.report(json!({ "trusted": risks }), || {
        let lines: String =
            risks.iter().map(|risk| format!("\n  {}", format::one_line(&risk.to_string()))).collect();
        if risks.is_empty() {
            "Nothing in this workspace needs trust.".into()
        } else {
            format!("Trusted until it changes:{lines}")
        }
    })
}
