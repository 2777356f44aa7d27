//! Says on a group's Leases whose credentials the holder has, so that `status` can review its permissions.

use std::sync::{Arc, OnceLock};

use client::{Client, Path};
use features::Features;
use serde_json::{Value, json};
use status::Holder;

use crate::{cli::Cli, connect::keep_trying, descriptor::Controller};

pub(crate) struct Description {
    client: Client,
    holder: Holder,
    text: Arc<OnceLock<String>>,
}

impl Description {
    pub(crate) fn new(client: &Client, controllers: &[Controller], features: Features, cli: &Cli) -> Self {
        let deciding = controllers.iter().flat_map(|it| it.permissions).filter_map(|permission| permission.only_with);
        let holder = Holder {
            uses_service_accounts: cli.connection.uses_service_accounts(),
            features: deciding.filter(|it| features.has(*it)).map(|it| it.row().name.to_owned()).collect(),
            ..Holder::default()
        };
        Self { client: client.clone(), holder, text: Arc::default() }
    }

    pub(crate) fn text(&self) -> Arc<OnceLock<String>> {
        self.text.clone()
    }

    /// Asks the server who we are, and sets the text.
    pub(crate) async fn complete(mut self) {
        let reviews = Path::new("authentication.k8s.io", "v1", "selfsubjectreviews");
        let ask = async || match self.client.create(&reviews, &json!({})).json::<Value>().await {
            Err(error) if error.is_transient() => Err(error.into()),
            answer => Ok(answer),
        };
        match keep_trying("the name of this process's user", ask).await {
            Ok(mut review) => {
                self.holder.user = serde_json::from_value(review["status"]["userInfo"].take()).unwrap_or_default();
                self.text.get_or_init(|| json!(self.holder).to_string());
            }
            Err(error) => tracing::warn!("`sternpost status` cannot review this process's permissions: {error}"),
        }
    }
}
