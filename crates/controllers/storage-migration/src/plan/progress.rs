//! How far a migration has come, and the text that carries this across a restart.

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::revisions::Revisions;
use super::{Form, Tally};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(super) form: Form,
    pub(super) pass: Pass,
    /// Everything before this continue token is settled in the current pass.
    #[serde(rename = "continue")]
    pub(super) token: Option<String>,
    pub(super) revisions: Revisions,
    /// What happened to the settled objects.
    pub(super) tally: Tally,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Pass {
    /// Every object.
    First,
    /// The objects that are not known to be in the new form, again and again until there are none.
    #[serde(alias = "finished")]
    Second,
}

#[derive(Serialize, Deserialize)]
struct Saved<P> {
    format: u32,
    /// The migration's UID, since annotations survive being copied into a new migration.
    migration: String,
    /// The encryption configuration that the progress was made under.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    encryption: Option<String>,
    progress: P,
}

impl Progress {
    pub(super) fn new(form: Form) -> Self {
        Self { form, pass: Pass::First, token: None, revisions: Revisions::default(), tally: Tally::default() }
    }

    /// The revision of the first pass's list.
    pub(crate) fn listed(&self) -> Option<u64> {
        self.revisions.listed()
    }

    pub(crate) fn crd_version(&self) -> Option<&str> {
        match &self.form {
            Form::Custom { version, .. } => Some(version),
            Form::Agreed { .. } | Form::Advertised { .. } => None,
        }
    }

    pub(crate) fn save(&self, migration: &str, encryption: Option<&str>) -> String {
        let (migration, encryption) = (migration.to_owned(), encryption.map(str::to_owned));
        serde_json::json!(Saved { format: FORMAT, migration, encryption, progress: self }).to_string()
    }

    pub(crate) fn load(text: &str, migration: &str, encryption: Option<&str>) -> anyhow::Result<Self> {
        let saved: serde_json::Value = serde_json::from_str(text)?;
        ensure!(saved["format"] == FORMAT, "it has format {}, and this release reads format {FORMAT}", saved["format"]);
        let saved: Saved<Self> = serde_json::from_value(saved)?;
        ensure!(saved.migration == migration, "it belongs to another migration");
        let has_same_keys = saved.encryption.as_deref() == encryption;
        ensure!(has_same_keys, "the API servers' encryption configuration may have changed since");
        Ok(saved.progress)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Running migrations hold this text while sternpost is upgraded.
    const FORMAT_1: &str = r#"{"format":1,"migration":"m","progress":{
        "form":{"custom":{"uid":"u","generation":2,"version":"v2"}},"pass":"second","continue":"abc",
        "revisions":{"listed":41,"ours":[[1,3],[2,2]]},
        "tally":{"rewritten":5,"unchanged":1,"deleted":0,"refused":1,"named":[{"object":"a/b","cause":"no"}]}}}"#;

    #[test]
    fn format_1_is_read_and_written() {
        let progress = Progress::load(FORMAT_1, "m", None).unwrap();
        assert_eq!(
            (progress.pass, progress.token.as_deref(), progress.listed()),
            (Pass::Second, Some("abc"), Some(41))
        );
        let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(json(&progress.save("m", None)), json(FORMAT_1));
        assert_eq!(Progress::load(&FORMAT_1.replace("second", "finished"), "m", None).unwrap(), progress);
    }

    #[test]
    fn other_text_is_not_trusted() {
        let cause = |text, migration, key| Progress::load(text, migration, key).unwrap_err().to_string();
        assert!(cause(FORMAT_1, "copy", None).contains("another migration"));
        assert!(cause(FORMAT_1, "m", Some("new key")).contains("encryption"));
        assert!(cause(r#"{"format":2,"new":true}"#, "m", None).contains("format 2"));
        assert!(cause(&FORMAT_1[..80], "m", None).contains("EOF"));
    }
}
