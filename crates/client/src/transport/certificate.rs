//! The files that a client certificate comes from: when they change, and when it expires.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use x509_parser::pem::Pem;

use crate::Config;

static EXPIRY: LazyLock<metrics::Gauges<1>> = LazyLock::new(|| {
    let help = "When the client certificate from this file expires, in Unix time";
    metrics::gauges("sternpost_client_certificate_expiration_timestamp_seconds", help, ["file"])
});

/// A file's inode, size and time of change. `None` while it is missing.
type Stamp = Option<(u64, u64, i64, i64)>;

pub(super) struct Files(Vec<(PathBuf, Stamp)>);

impl Files {
    /// The certificate, its key, and the kubeconfig, in which kubeadm embeds both. A pipe can be read only once.
    pub(super) fn of(config: &Config) -> Self {
        let user = &config.kube.auth_info;
        let named = [&user.client_certificate, &user.client_key].into_iter().flatten().map(PathBuf::from);
        let paths = named.chain(config.file().map(Path::to_owned)).filter(|path| path.is_file());
        Self(paths.map(|path| (path.clone(), stamp(&path))).collect())
    }

    /// Turns to the files that `config` names. One that is already known keeps its stamp, so no change is missed.
    pub(super) fn follow(&mut self, config: &Config) {
        let known = std::mem::replace(self, Self::of(config)).0;
        for (path, seen) in &mut self.0 {
            *seen = known.iter().find(|(other, _)| other == path).map_or(*seen, |(_, stamp)| *stamp);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether any has changed since the last call.
    pub(super) fn changed(&mut self) -> bool {
        let mut changed = false;
        for (path, seen) in &mut self.0 {
            let before = std::mem::replace(seen, stamp(path));
            changed |= before != *seen;
        }
        changed
    }
}

fn stamp(path: &Path) -> Stamp {
    fs::metadata(path).ok().map(|file| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()))
}

/// Returns the file that the series is labelled with, if there is a certificate.
pub(super) fn report_expiry(config: &Config) -> Option<String> {
    let (file, expiry) = expiry(config)?;
    let file = file.to_string_lossy().into_owned();
    EXPIRY.with([&file]).set(expiry);
    Some(file)
}

/// A certificate that is no longer used must not keep an alert firing.
pub(super) fn forget_expiry(file: &str) {
    EXPIRY.remove([file]);
}

/// A chain lasts as long as its shortest link.
fn expiry(config: &Config) -> Option<(&Path, i64)> {
    let user = &config.kube.auth_info;
    let (file, pem) = match (&user.client_certificate_data, user.client_certificate.as_deref().map(Path::new)) {
        (Some(data), _) => (config.file().unwrap_or("kubeconfig".as_ref()), BASE64_STANDARD.decode(data).ok()?),
        (None, Some(file)) if file.is_file() => (file, fs::read(file).ok()?),
        _ => return None,
    };
    let blocks = Pem::iter_from_buffer(&pem).map_while(Result::ok);
    let earliest = blocks.filter_map(|block| Some(block.parse_x509().ok()?.validity().not_after.timestamp())).min()?;
    Some((file, earliest))
}
