//! kube-scheduler's configuration file and flags.
//!
//! Each section is a type that mirrors the file and holds upstream's defaults, so writing it out again shows the
//! effective settings. Checking a section yields the settings that the engine or the executor uses.

mod affinity;
mod args;
mod connection;
mod document;
mod extender;
mod field;
mod plugins;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use features::{Feature, Features};
use model::Text;
use placement::Profile;

pub use self::connection::{ClientConnection, LeaderElection};
pub(crate) use self::extender::{ExtenderConfig, Tls};
use self::field::{Field, section};

const API_VERSION: &str = "kubescheduler.config.k8s.io/v1";
const KIND: &str = "KubeSchedulerConfiguration";

#[derive(Clone, Debug, clap::Args)]
#[group(id = "scheduler")]
#[command(next_help_heading = "Scheduler")]
pub struct Options {
    /// A KubeSchedulerConfiguration, as YAML or JSON
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Write the scheduler's configuration, with defaults filled in, to this file and exit
    #[arg(long, value_name = "FILE")]
    pub write_config_to: Option<PathBuf>,

    /// Try an unschedulable pod again after this long, even if nothing has changed
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = model::parse_go_duration)]
    pub pod_max_in_unschedulable_pods_duration: Duration,
}

/// A checked configuration.
#[derive(Clone)]
pub struct Configuration {
    pub engine: placement::Config,
    pub connection: ClientConnection,
    pub election: LeaderElection,
    document: Document,
}

section! {
    struct Document {
        api_version: String = API_VERSION.into(),
        kind: String = KIND.into(),
        client_connection: ClientConnection,
        leader_election: LeaderElection,
        parallelism: i32 = 16,
        enable_profiling: bool = true,
        enable_contention_profiling: bool = true,
        delay_cache_until_active: bool,
        percentage_of_nodes_to_score: i32,
        pod_initial_backoff_seconds: i64 = 1,
        pod_max_backoff_seconds: i64 = 10,
        profiles: Vec<ProfileConfig>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        extenders: Vec<ExtenderConfig>,
    }

    struct ProfileConfig {
        scheduler_name: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        percentage_of_nodes_to_score: Option<i32>,
        plugins: plugins::Plugins,
        plugin_config: Vec<args::PluginConfig>,
    }
}

impl Options {
    /// Reads and checks the configuration.
    pub fn load(&self) -> Result<Configuration> {
        let mut configuration = match &self.config {
            None => Document::default().check()?,
            Some(path) => (File::open(path).map_err(anyhow::Error::from))
                .and_then(Configuration::read)
                .with_context(|| format!("scheduler configuration {}", path.display()))?,
        };
        configuration.engine.max_parked = self.pod_max_in_unschedulable_pods_duration;
        Ok(configuration)
    }
}

impl Configuration {
    fn read(source: impl Read) -> Result<Self> {
        let value = document::parse(source)?;
        // These come first, so that the wrong file altogether is not blamed on one of its fields.
        for (name, expected) in [("kind", KIND), ("apiVersion", API_VERSION)] {
            let found = &value[name];
            Field::root().child(name).expect(found == expected, expected, found)?;
        }
        Field::root().decode::<Document>(value)?.check()
    }

    /// The file is checked before the release is known, so it may hold settings that this one lacks.
    pub(crate) fn engine_for(&self, features: Features) -> placement::Config {
        let has_shape = |profile: &Profile| profile.storage_shape != Profile::default().storage_shape;
        if !features.has(Feature::StorageCapacityScoring) && self.engine.profiles.iter().any(has_shape) {
            tracing::warn!("VolumeBinding's shape has no effect without the feature gate StorageCapacityScoring");
        }
        placement::Config { features, ..self.engine.clone() }
    }

    /// Writes the effective configuration as YAML that both sternpost and kube-scheduler can read.
    pub fn write_to(&self, path: &Path) -> Result<()> {
        let yaml = serde_saphyr::to_string(&self.effective())?;
        std::fs::write(path, yaml).with_context(|| format!("cannot write {}", path.display()))
    }

    /// The effective configuration without its secrets, for `/configz`.
    pub fn to_public_json(&self) -> serde_json::Value {
        let mut document = self.effective();
        document.extenders.iter_mut().for_each(ExtenderConfig::redact);
        serde_json::json!(document)
    }

    /// The binary lays its flags over `election`.
    fn effective(&self) -> Document {
        Document { leader_election: self.election.clone(), ..self.document.clone() }
    }

    pub(crate) fn extenders(&self) -> &[ExtenderConfig] {
        &self.document.extenders
    }
}

impl Document {
    /// Fills in the defaults that depend on other fields as it goes.
    fn check(mut self) -> Result<Configuration> {
        let root = Field::root();
        self.client_connection.check(&root.child("clientConnection"));
        self.leader_election.fill_in_durations();
        root.child("parallelism").at_least(self.parallelism, 1)?;
        let percentage = root.child("percentageOfNodesToScore").percentage(self.percentage_of_nodes_to_score)?;
        let initial_backoff = root.child("podInitialBackoffSeconds").seconds(self.pod_initial_backoff_seconds, 1)?;
        let max_backoff = (root.child("podMaxBackoffSeconds"))
            .seconds(self.pod_max_backoff_seconds, self.pod_initial_backoff_seconds)?;
        if self.delay_cache_until_active {
            root.child("delayCacheUntilActive").warn("has no effect: the caches are always kept warm");
        }
        let (extenders, ignored_resources) = extender::check_all(&mut self.extenders, &root.child("extenders"))?;

        if self.profiles.is_empty() {
            self.profiles.push(ProfileConfig::default());
        }
        if let [only] = &mut self.profiles[..] {
            only.scheduler_name.get_or_insert_with(|| Profile::default().name.to_string());
        }
        let (mut profiles, mut names) = (Vec::new(), HashSet::new());
        for (field, config) in root.child("profiles").items(&mut self.profiles) {
            let mut profile = config.check(&field, percentage)?;
            field.child("schedulerName").first_use(&mut names, &profile.name)?;
            if !ignored_resources.is_empty() {
                profile.fit.ignored_resources.clone_from(&ignored_resources);
            }
            profiles.push(profile);
        }

        Ok(Configuration {
            engine: placement::Config { profiles, initial_backoff, max_backoff, extenders, ..Default::default() },
            connection: self.client_connection.clone(),
            election: self.leader_election.clone(),
            document: self,
        })
    }
}

impl ProfileConfig {
    fn check(&mut self, field: &Field, default_percentage: u8) -> Result<Profile> {
        let name = self.scheduler_name.as_deref().unwrap_or_default();
        let is_plain = !name.is_empty() && name.chars().all(|c| c.is_ascii_graphic());
        field.child("schedulerName").expect(is_plain, "a name in ASCII without spaces", format_args!("{name:?}"))?;
        let mut profile = Profile {
            name: Text::from(name),
            percentage_of_nodes_to_score: match self.percentage_of_nodes_to_score {
                Some(own) => field.child("percentageOfNodesToScore").percentage(own)?,
                None => default_percentage,
            },
            ..Profile::default()
        };
        self.plugins.apply(&field.child("plugins"), &mut profile)?;
        args::apply_all(&mut self.plugin_config, &field.child("pluginConfig"), &mut profile)?;
        Ok(profile)
    }
}
