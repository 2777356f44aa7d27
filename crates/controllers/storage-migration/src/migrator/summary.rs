//! A StorageVersionMigration as `sternpost status` shows it.

use model::{DecodeError, Encoding, Kind, Record};
use serde::Serialize;

use super::records::MigrationRecord;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MigrationState {
    Pending,
    Failed,
    /// It has succeeded, or is being deleted.
    Over,
}

#[derive(Debug, Serialize)]
pub struct Summary {
    pub name: String,
    pub resource: String,
    pub created: jiff::Timestamp,
    #[serde(skip)]
    pub state: MigrationState,
    /// Its result, or else its progress.
    pub message: String,
}

impl Summary {
    pub const GROUP: &str = MigrationRecord::RESOURCE.group;
    pub const PLURAL: &str = MigrationRecord::RESOURCE.plural;

    pub fn decode(json: &[u8]) -> Result<Self, DecodeError> {
        let record = MigrationRecord::decode(Encoding::Json, json)?.record;
        let running = record.conditions.iter().find(|condition| condition["type"] == "Running");
        let (state, message) = match record.result() {
            Some((false, message)) => (MigrationState::Failed, message),
            Some((true, message)) => (MigrationState::Over, message),
            None if record.is_pending() => {
                (MigrationState::Pending, running.and_then(|it| it["message"].as_str()).unwrap_or_default())
            }
            None => (MigrationState::Over, ""),
        };
        let (name, resource) = (record.meta.name.to_string(), record.target.to_string());
        Ok(Self { name, resource, created: record.created, state, message: message.into() })
    }
}
