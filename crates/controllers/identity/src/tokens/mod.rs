//! Fills in the token Secrets that users create, and deletes those whose account is gone.
//!
//! The rules are those of `pkg/controller/serviceaccount/tokens_controller.go`.

mod jwt;
pub(crate) mod secret;
mod task;
#[cfg(test)]
mod tests;

use std::{num::NonZeroUsize, sync::Arc};

use anyhow::Context as _;
use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
use controller::{
    Context, Controller, ErrorKind, ObjectKey, Queue, Requeue, Result, StockController, Store, SyncContext, Watch,
    Write,
};
use model::{Meta, Parts, Uid};

use self::{
    jwt::Issuer,
    secret::{ACCOUNT_UID, ByAccount, TokenSecret},
    task::Task,
};
use crate::{
    accounts::{self, ServiceAccount},
    blocking,
    document::Document,
    given, root_ca,
    wire::{Digest, digest},
};

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The PEM key, RSA or ECDSA, that signs the tokens in Secrets. Without it the controller does not run
    #[arg(long, value_name = "FILE")]
    pub service_account_private_key_file: Option<String>,
    /// How many token Secrets are handled at once
    #[arg(long, value_name = "N", default_value = "5")]
    pub concurrent_serviceaccount_token_syncs: NonZeroUsize,
}

impl Options {
    pub fn has_key(&self) -> bool {
        given(&self.service_account_private_key_file).is_some()
    }

    pub fn check(&self) -> anyhow::Result<()> {
        if self.has_key() { self.issuer().map(drop) } else { Ok(()) }
    }

    fn issuer(&self) -> anyhow::Result<Issuer> {
        const FLAG: &str = "--service-account-private-key-file";
        let path = given(&self.service_account_private_key_file).with_context(|| format!("{FLAG} is not set"))?;
        let read = || Issuer::new(&std::fs::read(path)?);
        read().with_context(|| format!("{FLAG} {path}"))
    }
}

struct Tokens {
    secrets: Store<TokenSecret>,
    by_account: ByAccount,
    accounts: Store<ServiceAccount>,
    issuer: Arc<Issuer>,
    /// In base64.
    ca: Option<(String, Digest)>,
}

pub fn start(
    context: &Context,
    options: &Options,
    root_ca: &root_ca::Options,
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + Send + use<>> {
    let issuer = Arc::new(options.issuer()?);
    let ca = root_ca.bundle(context.process_client())?.map(|pem| (BASE64.encode(&pem), digest(pem.as_bytes())));
    Ok(controller::start(context, options.concurrent_serviceaccount_token_syncs.get(), move |watches| {
        let secrets = watches.add(TokenSecret::watch().enqueuing_changes().on_delete(Tokens::secret_deleted));
        let accounts =
            watches.add(Watch::new(Parts::NONE).on_update(Tokens::account_updated).on_delete(Tokens::account_deleted));
        Tokens { by_account: ByAccount::new(&secrets), secrets, accounts, issuer, ca }
    }))
}

impl Controller for Tokens {
    type Key = Task;

    const NAME: &'static str = "serviceaccount-token";
    const QUEUE: &'static str = "serviceaccount_tokens_secret";
    /// Two controllers with different CA bundles would overwrite each other without end.
    const STOCK_TWIN: Option<StockController> = Some(StockController {
        names: &["serviceaccount-token-controller", "serviceaccount-token"],
        on_by_default: true,
        event_source: "tokens-controller",
    });

    fn enqueue_all(&mut self, queue: &mut Queue<Task>) {
        self.secrets.all().iter().for_each(|secret| queue.add(&secret.meta));
    }

    async fn sync(cx: &SyncContext<Self>, task: &Task) -> Result<Requeue> {
        match task {
            Task::Secret(key) => sync_secret(cx, key).await,
            Task::Unlist { secret, account, account_uid } => unlist(cx, secret, account, account_uid).await,
        }
    }
}

impl Tokens {
    fn secret_deleted(&mut self, queue: &mut Queue<Task>, secret: &Arc<TokenSecret>) {
        queue.forget(&secret.meta);
        if let Some(account) = self.account(&secret.meta.namespace, &secret.account, &secret.account_uid) {
            queue.add(Task::unlist(&account.meta, &secret.meta.name));
        }
    }

    /// A shadow judges its wish to unlist a Secret by one more sync.
    fn account_updated(&mut self, queue: &mut Queue<Task>, old: &Arc<ServiceAccount>, new: &Arc<ServiceAccount>) {
        if queue.comparison().is_some() {
            old.secrets
                .iter()
                .filter(|name| !new.lists(name))
                .for_each(|name| queue.add(Task::unlist(&new.meta, name)));
        }
    }

    fn account_deleted(&mut self, queue: &mut Queue<Task>, account: &Arc<ServiceAccount>) {
        self.by_account.of(&account.meta).iter().for_each(|secret| queue.add(&secret.meta));
    }

    fn account(&self, namespace: &str, name: &str, uid: &Uid) -> Option<Arc<ServiceAccount>> {
        self.accounts.get(namespace, name).filter(|account| account.answers_to(uid))
    }

    fn is_filled(&self, secret: &TokenSecret) -> bool {
        secret.has_token && secret.has_namespace && self.ca.as_ref().is_none_or(|(_, digest)| secret.ca == *digest)
    }
}

async fn sync_secret(cx: &SyncContext<Tokens>, key: &ObjectKey) -> Result<Requeue> {
    let secret = cx.state(|state| state.secrets.get(&key.namespace, &key.name));
    let Some(secret) = secret.filter(|secret| !secret.meta.deleting) else { return Ok(Requeue::OnChange) };
    let (is_filled, cached) = cx
        .state(|state| (state.is_filled(&secret), state.account(&key.namespace, &secret.account, &secret.account_uid)));
    if is_filled && cached.is_some() {
        return Ok(Requeue::OnChange);
    }
    // The watch may lack a new account, or show one that has been replaced. Either would cost the user the Secret.
    let account = match cx.get_named::<ServiceAccount>(&key.namespace, &secret.account, Parts::NONE).await {
        Err(error) if error.kind() == ErrorKind::InvalidName => {
            tracing::warn!("the Secret is left alone, as its annotation cannot be an account's name");
            return Ok(Requeue::OnChange);
        }
        live => live?.map(|live| live.record).filter(|account| account.answers_to(&secret.account_uid)),
    };
    match account {
        Some(_) if is_filled => Ok(Requeue::SOON),
        Some(account) => fill(cx, &secret, account.meta).await,
        None => {
            let delete = Write::delete(&*secret, "delete the token of an account that is gone");
            cx.write(delete.at_version(&secret.resource_version)).await?;
            Ok(Requeue::OnChange)
        }
    }
}

async fn fill(cx: &SyncContext<Tokens>, secret: &TokenSecret, account: Meta) -> Result<Requeue> {
    let Some(mut document) = Document::read(cx, secret).await? else { return Ok(Requeue::SOON) };
    document["metadata"]["annotations"][ACCOUNT_UID] = account.uid.to_string().into();
    if let Some((ca, _)) = cx.state(|state| state.ca.clone()) {
        document["data"]["ca.crt"] = ca.into();
    }
    if !secret.has_namespace {
        document["data"]["namespace"] = BASE64.encode(secret.meta.namespace.as_str()).into();
    }
    if !secret.has_token && !cx.is_shadow() {
        let (issuer, name) = (cx.state(|state| state.issuer.clone()), secret.meta.name.clone());
        match blocking(move || issuer.issue(&account, &name)).await {
            Ok(token) => document["data"]["token"] = BASE64.encode(token).into(),
            Err(error) => {
                tracing::error!("cannot sign a token: {error:#}");
                return Ok(Requeue::WithBackoff);
            }
        }
    }
    cx.write(Write::update(secret, document.encode(secret::TYPE), "fill in the token Secret")).await?;
    Ok(Requeue::OnChange)
}

async fn unlist(cx: &SyncContext<Tokens>, secret: &ObjectKey, account: &str, uid: &Uid) -> Result<Requeue> {
    // The watch may not show that the account lists the Secret. An entry that stayed would make a later Secret of this
    // name look generated, and so liable to be cleaned up.
    let account = if cx.is_shadow() {
        cx.state(|state| state.accounts.get(&secret.namespace, account))
    } else {
        cx.get_named::<ServiceAccount>(&secret.namespace, account, Parts::NONE).await?.map(|it| Arc::new(it.record))
    };
    let account = account.filter(|account| account.answers_to(uid) && account.lists(&secret.name));
    let Some(account) = account else { return Ok(Requeue::OnChange) };
    let Some(mut document) = Document::read(cx, &*account).await? else { return Ok(Requeue::SOON) };
    if let Some(listed) = document["secrets"].as_array_mut() {
        listed.retain(|reference| reference["name"] != *secret.name);
    }
    cx.write(Write::update(&*account, document.encode(accounts::TYPE), "stop listing a deleted Secret")).await?;
    Ok(Requeue::OnChange)
}
