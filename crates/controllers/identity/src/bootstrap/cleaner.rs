//! Deletes bootstrap tokens when they expire.
//!
//! The rules are those of `pkg/controller/bootstrap/tokencleaner.go`.

use controller::{Context, Controller, ObjectKey, Queue, Requeue, Result, Store, SyncContext, Write};

use super::token::BootstrapToken;
use crate::{WORKERS, time::until};

struct Cleaner {
    tokens: Store<BootstrapToken>,
}

pub fn start(context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    controller::start(context, WORKERS, |watches| Cleaner {
        tokens: watches.add(BootstrapToken::watch().enqueuing_changes()),
    })
}

impl Controller for Cleaner {
    type Key = ObjectKey;

    const NAME: &'static str = "token-cleaner";
    const QUEUE: &'static str = "token_cleaner";

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.tokens.all().iter().for_each(|token| queue.add(&token.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let token = cx.state(|state| state.tokens.get(&key.namespace, &key.name)).filter(|it| !it.meta.deleting);
        let Some((expiry, token)) = token.and_then(|it| Some((it.expiry?, it))) else { return Ok(Requeue::OnChange) };
        if let Some(wait) = until(expiry, cx.now()) {
            return Ok(Requeue::After(wait));
        }
        let delete = Write::delete(&*token, "delete the expired token").at_version(&token.resource_version);
        cx.write(delete).await?;
        Ok(Requeue::OnChange)
    }
}
