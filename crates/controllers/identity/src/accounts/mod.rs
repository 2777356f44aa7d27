//! Gives every namespace its `default` ServiceAccount.
//!
//! The rules are those of `pkg/controller/serviceaccount/serviceaccounts_controller.go`.

mod record;
#[cfg(test)]
mod tests;

use controller::{Context, Controller, ObjectKey, Queue, Requeue, Result, Store, SyncContext, Watch};
use model::{Namespace, Parts};
use serde_json::json;

pub(crate) use self::record::ServiceAccount;
use crate::{WORKERS, document::Document, namespaces};

pub(crate) const TYPE: [&str; 2] = ["v1", "ServiceAccount"];
const DEFAULT: &str = "default";

struct DefaultAccounts {
    namespaces: Store<Namespace>,
    accounts: Store<ServiceAccount>,
}

pub fn start(context: &Context) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    controller::start(context, WORKERS, |watches| {
        let namespaces = Watch::<DefaultAccounts, Namespace>::new(Parts::NONE).on_change(|_, queue, old, new| {
            new.or(old).into_iter().for_each(|namespace| queue.add(namespaces::key(namespace, DEFAULT)));
        });
        let accounts = Watch::<DefaultAccounts, ServiceAccount>::new(Parts::NONE).on_change(|_, queue, old, new| {
            new.or(old).into_iter().filter(|it| it.meta.name == DEFAULT).for_each(|it| queue.add(&it.meta));
        });
        DefaultAccounts { namespaces: watches.add(namespaces), accounts: watches.add(accounts) }
    })
}

impl Controller for DefaultAccounts {
    type Key = ObjectKey;

    const NAME: &'static str = "serviceaccount";
    const QUEUE: &'static str = "serviceaccount";

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.namespaces.all().iter().for_each(|namespace| queue.add(namespaces::key(namespace, DEFAULT)));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let is_missing = cx.state(|state| {
            namespaces::is_active(&state.namespaces, &key.namespace)
                && state.accounts.get(&key.namespace, DEFAULT).is_none()
        });
        if !is_missing {
            return Ok(Requeue::OnChange);
        }
        let account = Document(json!({"metadata": {"name": DEFAULT}})).encode(TYPE);
        namespaces::create::<_, ServiceAccount>(cx, key, account, "create the ServiceAccount").await
    }
}
