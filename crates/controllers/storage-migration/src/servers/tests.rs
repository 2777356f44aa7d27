use jiff::Timestamp;

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

/// A server that started at second 1000. Each count is of Secrets that went `to` or `from` storage.
fn report(host: &str, config: &str, counts: &[(&str, &str, u32)]) -> Report {
    let mut page = format!(
        "process_start_time_seconds 1000\nkubernetes_build_info{{major=\"1\",minor=\"34\"}} 1\n\
         apiserver_encryption_config_controller_last_config_info{{apiserver_id_hash=\"{}\",hash=\"{config}\"}} 1\n",
        sha256(format!("apiserver-{host}"))
    );
    for (direction, prefix, count) in counts {
        page += &format!(
            "apiserver_storage_transformation_operations_total{{resource=\"secrets\",status=\"OK\",\
             transformation_type=\"{direction}_storage\",transformer_prefix=\"{prefix}\"}} {count}\n"
        );
    }
    Report::parse(&page)
}

/// At second 1020.
fn survey(hosts: &[&str], reports: impl IntoIterator<Item = Report>) -> Survey {
    let renewed = Timestamp::from_second(1020).unwrap();
    let identity = |host: &&str| Identity { lease: format!("apiserver-{host}"), host: Some(host.to_string()), renewed };
    let samples =
        ["secrets", "pods"].map(|name| (name.into(), Sample { is_built_in: true, reached_etcd: true })).into();
    let (identities, reports) = (hosts.iter().map(identity).collect(), reports.into_iter().collect());
    Survey { identities, reports, samples, ..Survey::new(Instant::now()) }
}

/// One server whose KMS v2 plugin reports a key ID, and the IDs that Secrets went `to` or `from` storage under.
pub(crate) fn kms(reported: &str, uses: &[(&str, &str)]) -> Survey {
    survey(&["a"], [kms_report("a", reported, uses)])
}

fn kms_report(host: &str, reported: &str, uses: &[(&str, &str)]) -> Report {
    let name = "apiserver_envelope_encryption_key_id_hash";
    let labels = |id: &str| format!("key_id_hash=\"{}\",provider_name=\"vault\"", sha256(id));
    let mut page = format!("{name}_status_last_timestamp_seconds{{{}}} 1010\n", labels(reported));
    for (direction, id) in uses {
        page += &format!("{name}_total{{{},transformation_type=\"{direction}_storage\"}} 9\n", labels(id));
    }
    let Report { kms_keys, kms_uses, .. } = Report::parse(&page);
    let counts: Vec<_> = uses.iter().map(|(direction, _)| (*direction, "k8s:enc:kms:v2:vault:", 9)).collect();
    Report { kms_keys, kms_uses, ..report(host, "1", &counts) }
}

/// The servers that answer have no encryption configuration.
pub(crate) fn unencrypted(hosts: &[&str], answering: i64) -> Survey {
    let release = Some(Release(1, 34));
    let report = |second| Report { release, started: Timestamp::from_second(second).ok(), ..Report::default() };
    survey(hosts, (0..answering).map(report))
}

#[test]
fn only_a_read_from_etcd_shows_that_a_resource_is_plain() {
    let restarted = |config| Survey { samples: HashMap::new(), ..survey(&["a"], [report("a", config, &[])]) };
    let (unread, read) = (restarted("1"), survey(&["a"], [report("a", "1", &[])]));
    assert!(unread.may_encrypt("secrets") && !read.may_encrypt("secrets"));
    assert!(read.fingerprint().is_some() && read.fingerprint() != restarted("2").fingerprint());
    let revealed = survey(&["a"], [report("a", "1", &[("from", "old:", 1)])]);
    assert!(revealed.continues(&unread, "secrets") && !revealed.continues(&read, "secrets"));
    assert!(!unencrypted(&["a"], 1).continues(&revealed, "secrets"));
}

#[test]
fn one_server_with_a_new_kms_key_does_not_speak_for_another() {
    let both = |a, b| survey(&["a", "b"], [kms_report("a", "new", a), kms_report("b", "new", b)]);
    let (before, rewrote) = (both(&[], &[]), &[("from", "old"), ("to", "new")]);
    assert_eq!(both(rewrote, &[("from", "new")]).key_id(&before, "vault"), keys::KeyId::Changed);
    assert_eq!(both(rewrote, &[("from", "old"), ("from", "new")]).key_id(&before, "vault"), keys::KeyId::NotAdopted);
}

#[test]
fn plaintext_is_always_reported() {
    let conclusion = |survey: Survey| survey.conclusion(&survey, "secrets", None);
    assert_eq!(conclusion(unencrypted(&["a", "b"], 2)), "not encrypted");
    assert_eq!(conclusion(unencrypted(&["a", "b"], 1)), "not encrypted; other API servers were NOT checked: a, b");
    assert!(conclusion(survey(&["a"], [report("a", "1", &[("to", "", 1)])])).starts_with("not encrypted"));
}

#[test]
fn the_key_is_named_and_replaces_another_only_if_one_was_read() {
    const AES: &str = "k8s:enc:aescbc:v1:";
    let before = survey(&["a"], [report("a", "1", &[("from", "old:", 5)])]);
    for (counts, key, replaced_another) in [
        (&[("from", "old:", 9), ("from", AES, 9), ("to", AES, 4), ("to", "new:", 4)][..], r#"aescbc key "new""#, true),
        (&[("from", "old:", 9), ("from", AES, 9), ("to", AES, 1), ("to", "old:", 1)], r#"aescbc key "old""#, false),
        (&[("from", "old:", 9), ("from", AES, 9)], r#"aescbc key "old""#, false),
        (&[("from", "identity", 2), ("to", AES, 2), ("to", "new:", 2)], r#"aescbc key "new""#, true),
        (&[("from", "old:", 9), ("to", "", 4)], "no key (the identity provider)", true),
        (&[("to", "k8s:enc:kms:v2:vault:", 4)], r#"KMS provider "vault""#, false),
        (&[("from", "k8s:enc:kms:v1:hsm:", 4), ("to", "k8s:enc:kms:v1:hsm:", 1)], r#"KMS provider "hsm""#, false),
    ] {
        let used = survey(&["a"], [report("a", "1", counts)]).key_use(&before, "secrets");
        assert_eq!((used.key.as_deref(), used.replaced_another), (Some(key), replaced_another), "{counts:?}");
    }
}

#[test]
fn servers_must_agree_on_their_files_and_releases() {
    let read = [("from", "old:", 1)];
    let mut split = survey(&["a", "b", "c"], [report("a", "1", &read), report("b", "2", &read)]);
    let message = split.disagreement("secrets").unwrap();
    assert!(message.contains("a has configuration 1, b has configuration 2"), "{message}");
    assert_eq!(split.unchecked(), ["c"].into());
    // The server that read a pod does not speak for one with another file.
    assert!(split.disagreement("pods").is_some() && split.disagreement("empty").is_some());
    assert_eq!(split.lacking("2").unwrap(), "a has configuration 1");
    split.reports[1].release = Some(Release(1, 35));
    assert_eq!(split.disagreement("pods").unwrap(), "the API servers run Kubernetes 1.34 and 1.35; finish the upgrade");
}

#[test]
fn the_wait_counts_from_the_last_change_that_servers_prove() {
    let wait = |hosts, resource| {
        let survey = survey(hosts, [report("a", "1", &[("from", "old:", 1)])]);
        (survey.drained_at(resource, MINUTE) - survey.taken).as_secs()
    };
    let waits = [wait(&["a"], "secrets"), wait(&["a", "b"], "secrets"), wait(&[], "secrets"), wait(&["a"], "pods")];
    assert_eq!(waits, [40, 60, 60, 0]);
}

#[test]
fn a_reload_breaks_continuity_even_if_it_brings_the_same_file_back() {
    let take = || survey(&["a"], [report("a", "1", &[("from", "old:", 1)])]);
    let (before, mut after) = (take(), take());
    assert!(after.continues(&before, "secrets"));
    after.reports[0].reloaded = Timestamp::from_second(1010).ok();
    assert!(!after.continues(&before, "secrets") && after.continues(&before, "pods"));
    assert_ne!(after.fingerprint(), before.fingerprint());
}
