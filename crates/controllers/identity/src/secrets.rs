//! Writes to Secrets. A webhook or a policy that refuses one may quote it, so their words stay out of the log.

use std::sync::LazyLock;

use controller::{Controller, Requeue, SyncContext, Write};
use metrics::LogLimiter;

pub(crate) const TYPE: [&str; 2] = ["v1", "Secret"];

static REFUSALS: LazyLock<LogLimiter<String>> = LazyLock::new(LogLimiter::default);

pub(crate) async fn write<C: Controller>(cx: &SyncContext<C>, write: Write) -> Requeue {
    let error = match cx.write(write).await {
        Ok(_) => return Requeue::OnChange,
        Err(error) if error.is_conflict() || error.is_not_found() => return Requeue::SOON,
        Err(error) => error,
    };
    // Up to the first colon the words are the server's own, such as `admission webhook "x" denied the request`.
    let cause = match error.code() {
        Some(code) => {
            let message = error.message().trim_start_matches("Internal error occurred: ");
            format!("{} ({code}); the rest may quote the Secret", message.split(':').next().unwrap_or_default())
        }
        None => error.to_string(),
    };
    if REFUSALS.allows(cause.clone()) {
        tracing::warn!(controller = C::NAME, "will retry: {cause}");
    }
    Requeue::WithBackoff
}
