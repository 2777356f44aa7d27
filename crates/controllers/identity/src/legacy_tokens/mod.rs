//! Disables the tokens that Kubernetes once generated for each account when they have long been unused, and deletes
//! them as long again later.
//!
//! The rules are those of `pkg/controller/serviceaccount/legacy_serviceaccount_token_cleaner.go`.

mod pods;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc, time::Duration};

use client::Client;
use controller::{Context, Controller, ObjectKey, Queue, Requeue, Result, Store, SyncContext, Watch, Write};
use model::{Parts, Uid};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    accounts::ServiceAccount,
    config_map::ConfigMap,
    time::{DAY, parse_date, until},
    tokens::secret::{ByAccount, INVALID_SINCE, TokenSecret},
};

/// Where the API server notes the day on which it began to record the use of tokens.
const TRACKING: [&str; 2] = ["kube-system", "kube-apiserver-legacy-service-account-token-tracking"];
/// How long a token is left alone after a pod was found to use it, or a person enabled it again.
const POSTPONEMENT: Duration = Duration::from_secs(DAY.unsigned_abs());

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// How long a generated token may go unused before it is disabled, and then how long until it is deleted
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = crate::positive_duration)]
    pub legacy_service_account_token_clean_up_period: Duration,
}

struct Cleaner {
    secrets: Store<TokenSecret>,
    by_account: ByAccount,
    accounts: Store<ServiceAccount>,
    tracking: Store<ConfigMap>,
    /// In seconds.
    period: i64,
    postponed: HashMap<Uid, Instant>,
    /// The cleaner's stock role may not list pods.
    process_client: Client,
}

pub fn start(context: &Context, options: &Options) -> impl Future<Output = anyhow::Result<()>> + Send + use<> {
    let period = options.legacy_service_account_token_clean_up_period.as_secs_f64().ceil() as i64;
    let process_client = context.process_client().clone();
    controller::start(context, crate::WORKERS, move |watches| {
        let secrets = watches.add(TokenSecret::watch().enqueuing_changes().on_change(Cleaner::secret_changed));
        let accounts =
            watches.add(Watch::<Cleaner, ServiceAccount>::new(Parts::NONE).on_change(|state, queue, _, new| {
                new.iter().flat_map(|account| state.by_account.of(&account.meta)).for_each(|it| queue.add(&it.meta));
            }));
        let tracking = Watch::<Cleaner, ConfigMap>::of(ConfigMap::query(TRACKING[0], TRACKING[1]), Parts::NONE);
        let tracking = watches.add(tracking.on_change(|state, queue, _, _| state.enqueue_all(queue)));
        let (by_account, postponed) = (ByAccount::new(&secrets), HashMap::new());
        Cleaner { secrets, by_account, accounts, tracking, period, postponed, process_client }
    })
}

impl Controller for Cleaner {
    type Key = ObjectKey;

    const NAME: &'static str = "legacy-serviceaccount-token-cleaner";
    const QUEUE: &'static str = "legacy_serviceaccount_token_cleaner";

    fn enqueue_all(&mut self, queue: &mut Queue<ObjectKey>) {
        self.secrets.all().iter().for_each(|secret| queue.add(&secret.meta));
    }

    async fn sync(cx: &SyncContext<Self>, key: &ObjectKey) -> Result<Requeue> {
        let Some(secret) = cx.state(|state| state.secrets.get(&key.namespace, &key.name)) else {
            return Ok(Requeue::OnChange);
        };
        let Some(due) = cx.state(|state| state.due(&secret)) else { return Ok(Requeue::OnChange) };
        if let Some(wait) = until(due, cx.now()).or(cx.state(|state| state.postponement(&secret))) {
            return Ok(Requeue::After(wait));
        }
        let client = cx.state(|state| state.process_client.clone());
        if pods::any_uses(&client, &secret.meta).await? {
            cx.state(|state| state.postpone(&secret));
            return Ok(Requeue::After(POSTPONEMENT));
        }
        let write = if secret.invalid_since.as_deref().and_then(parse_date).is_some() {
            Write::delete(&*secret, "delete the disabled token")
        } else {
            let label = json!({"metadata": {"labels": {INVALID_SINCE: cx.now().strftime("%Y-%m-%d").to_string()}}});
            Write::merge_patch(&*secret, label, "disable the unused token")
        };
        // Using the token changes a label, and so the version.
        cx.write(write.at_version(&secret.resource_version)).await?;
        Ok(Requeue::OnChange)
    }
}

impl Cleaner {
    fn secret_changed(
        &mut self,
        _: &mut Queue<ObjectKey>,
        old: Option<&Arc<TokenSecret>>,
        new: Option<&Arc<TokenSecret>>,
    ) {
        match (old, new) {
            (Some(old), Some(new)) if old.invalid_since.is_some() && new.invalid_since.is_none() => self.postpone(new),
            (Some(old), None) => _ = self.postponed.remove(&old.meta.uid),
            _ => {}
        }
    }

    fn postpone(&mut self, secret: &TokenSecret) {
        if self.secrets.get(&secret.meta.namespace, &secret.meta.name).is_some_and(|it| it.meta.uid == secret.meta.uid)
        {
            self.postponed.insert(secret.meta.uid.clone(), Instant::now() + POSTPONEMENT);
        }
    }

    fn postponement(&self, secret: &TokenSecret) -> Option<Duration> {
        self.postponed.get(&secret.meta.uid)?.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())
    }

    /// When the next step is due, unless a pod uses the token. `None` if it was not generated, or its use is unknown.
    fn due(&self, secret: &TokenSecret) -> Option<i64> {
        let account = self.accounts.get(&secret.meta.namespace, &secret.account)?;
        if secret.meta.deleting || !account.answers_to(&secret.account_uid) || !account.lists(&secret.meta.name) {
            return None;
        }
        // A date stands for any time up to the end of its day.
        let end_of = |date: &str| parse_date(date).map(|start| start + DAY);
        let tracked = end_of(self.tracking.get(TRACKING[0], TRACKING[1])?.data.get("since")?)?;
        let used = secret.last_used.as_deref().map_or(Some(tracked), end_of)?;
        let disabled = secret.invalid_since.as_deref().and_then(end_of).unwrap_or(tracked);
        Some(tracked.max(used).max(disabled).max(secret.created? + 1).saturating_add(self.period))
    }
}
