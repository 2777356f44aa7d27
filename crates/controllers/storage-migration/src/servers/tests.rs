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
    let samples = ["secrets", "pods"].map(|name| (name.into(), Sample { is_built_in: true, has_objects: true })).into();
    let (identities, reports) = (hosts.iter().map(identity).collect(), reports.into_iter().collect());
    Survey { identities, reports, samples, ..Survey::new(Instant::now()) }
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
        (&[("to", "k8s:enc:kms:v2:vault:", 4)], r#"KMS provider "vault""#, true),
    ] {
        let used = survey(&["a"], [report("a", "1", counts)]).key_use(&before, "secrets");
        assert_eq!(used, keys::KeyUse { key: Some(key.into()), replaced_another }, "{counts:?}");
    }
}

#[test]
fn servers_must_agree_only_on_what_concerns_the_resource() {
    let read = [("from", "old:", 1)];
    let mut split = survey(&["a", "b", "c"], [report("a", "1", &read), report("b", "2", &read)]);
    let message = split.disagreement("secrets").unwrap();
    assert!(message.contains("a has configuration 1, b has configuration 2"), "{message}");
    assert_eq!((split.disagreement("pods"), split.unchecked()), (None, ["c"].into()));
    assert!(split.disagreement("empty").is_some());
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
    assert_ne!(after.fingerprint("secrets"), before.fingerprint("secrets"));
}
