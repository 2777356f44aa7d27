use model::{Operator, Requirement};
use placement::Plugin::*;
use placement::{DefaultSpread, Plugin, ScoringStrategy};

use super::*;

const HEADER: &str = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n";
const RICH: &str = "
clientConnection: {kubeconfig: /etc/kubernetes/scheduler.conf, qps: 0.5}
percentageOfNodesToScore: 40
podMaxBackoffSeconds: 30
extenders:
- urlPrefix: http://gpu.example.test/
  filterVerb: filter
  httpTimeout: 1.5s
  managedResources: [{name: example.test/gpu, ignoredByScheduler: true}, {name: example.test/fpga}]
profiles:
- schedulerName: plain
  plugins:
    multiPoint: {disabled: [{name: NodePorts}, {name: SelectorSpread}]}
- schedulerName: packer
  percentageOfNodesToScore: 0
  pluginConfig:
  - name: NodeResourcesFit
    args:
      kind: NodeResourcesFitArgs
      ignoredResources: [example.test/replaced]
      scoringStrategy:
        type: RequestedToCapacityRatio
        resources: [{name: cpu}, {name: example.test/fpga, weight: 5}]
        requestedToCapacityRatio: {shape: [{utilization: 0, score: 0}, {utilization: 100, score: 10}]}
  - name: PodTopologySpread
    args:
      defaultingType: List
      defaultConstraints: [{maxSkew: 2, topologyKey: rack, whenUnsatisfiable: DoNotSchedule, nodeTaintsPolicy: Honor}]
  - name: NodeAffinity
    args:
      addedAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: generation, operator: Gt, values: ['3']}]}]
  - {name: InterPodAffinity, args: {hardPodAffinityWeight: 0}}
  - {name: VolumeBinding, args: {bindTimeoutSeconds: 0, shape: [{utilization: 50, score: 3}]}}
  - {name: DynamicResources, args: {filterTimeout: 1m, bindingTimeout: 30s}}
  - {name: DefaultPreemption, args: {minCandidateNodesAbsolute: 0}}
  - {name: NodeResourcesBalancedAllocation, args: {resources: [{name: cpu}, {name: ephemeral-storage}]}}
";

fn read(body: &str) -> Result<Configuration> {
    Configuration::read(format!("{HEADER}{body}").as_bytes())
}

fn with_plugins(plugins: &str) -> Profile {
    read(&format!("profiles: [{{plugins: {{{plugins}}}}}]")).unwrap().engine.profiles.remove(0)
}

#[track_caller]
fn assert_refused(result: Result<Configuration>, expected: &str) {
    let message = format!("{:#}", result.err().unwrap_or_else(|| panic!("accepted, instead of: {expected}")));
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}

#[test]
fn an_empty_configuration_gives_the_default_profile() {
    let configuration = read("profiles:\nclientConnection: {kubeconfig: '', qps: 0, burst: 0}").unwrap();
    assert_eq!(configuration.connection, ClientConnection::default());
    let [profile] = &configuration.engine.profiles[..] else { panic!("expected one profile") };
    assert_eq!(profile.pre_enqueue, [SchedulingGates, DynamicResources, DefaultPreemption]);
    assert_eq!(profile.post_filter, [DynamicResources, DefaultPreemption]);
    assert_eq!(profile.filter, [&Plugin::ALL[2..15], &[NodeDeclaredFeatures]].concat());
    assert_eq!(profile.pre_filter, [&Plugin::ALL[5..15], &[NodeDeclaredFeatures]].concat());
    assert_eq!(profile.score.iter().map(|(_, weight)| *weight).collect::<Vec<_>>(), [3, 2, 1, 1, 2, 2, 2, 1, 1]);
    let Profile { pre_enqueue, pre_filter, filter, post_filter, score, .. } = profile.clone();
    let profiles = vec![Profile { pre_enqueue, pre_filter, filter, post_filter, score, ..Profile::default() }];
    assert_eq!(configuration.engine, placement::Config { profiles, ..Default::default() });
}

#[test]
fn every_setting_reaches_the_engine() {
    let Configuration { engine, connection, document, .. } = read(RICH).unwrap();
    assert_eq!(
        (connection.kubeconfig.unwrap().to_str(), connection.qps),
        (Some("/etc/kubernetes/scheduler.conf"), Some(0.5))
    );
    assert_eq!(engine.max_backoff, Duration::from_secs(30));
    assert_eq!(engine.extenders[0].managed_resources.len(), 2);
    assert_eq!(document.extenders[0].http_timeout, Duration::from_millis(1500));
    assert_eq!(document.extenders[0].url("filter").unwrap(), "http://gpu.example.test/filter");

    let [plain, packer] = &engine.profiles[..] else { panic!("expected two profiles") };
    assert_eq!((plain.percentage_of_nodes_to_score, packer.percentage_of_nodes_to_score), (40, 0));
    assert!(!plain.filter.contains(&NodePorts) && packer.filter.contains(&NodePorts));
    assert_eq!(packer.fit.strategy, ScoringStrategy::RequestedToCapacityRatio(vec![(0, 0), (100, 10)]));
    assert_eq!(packer.fit.resources, [("cpu".into(), 1), ("example.test/fpga".into(), 5)]);
    assert_eq!(packer.fit.ignored_resources, [Text::from("example.test/gpu")]);
    assert_eq!(packer.balanced_resources, ["cpu", "ephemeral-storage"].map(Text::from));
    let DefaultSpread::List(spread) = &packer.default_spread else { panic!("expected a list") };
    assert!(spread[0].max_skew == 2 && spread[0].required && spread[0].honors_taints && spread[0].honors_node_affinity);
    let required = packer.added_required_affinity.as_ref().unwrap();
    assert_eq!(required.terms[0].labels, [Requirement { key: "generation".into(), operator: Operator::Gt(3) }]);
    assert_eq!(packer.storage_shape, [(50, 3)]);
    assert_eq!((packer.hard_pod_affinity_weight, packer.min_candidate_nodes_absolute), (0, 0));
    assert_eq!((packer.bind_timeout.as_secs(), packer.device_filter_timeout.as_secs()), (0, 60));
}

#[test]
fn the_flags_apply_without_a_file() {
    let parked = Duration::from_secs(45);
    let options = Options { config: None, write_config_to: None, pod_max_in_unschedulable_pods_duration: parked };
    assert_eq!(options.load().unwrap().engine, placement::Config { max_parked: parked, ..read("").unwrap().engine });
}

#[test]
fn a_written_configuration_reads_back_the_same() {
    let (configuration, file) = (read(RICH).unwrap(), tempfile::NamedTempFile::new().unwrap());
    configuration.write_to(file.path()).unwrap();
    assert!(std::fs::read_to_string(file.path()).unwrap().contains("minCandidateNodesPercentage: 10"));
    let again = Configuration::read(file).unwrap();
    assert_eq!((again.engine, again.connection), (configuration.engine, configuration.connection));
}

#[test]
fn a_written_configuration_names_a_newer_plugin_only_if_the_file_did() {
    for (multi_point, is_named) in [
        ("enabled: [{name: VolumeBinding, weight: 5}]", false),
        ("disabled: [{name: NodeAffinity}], enabled: [{name: NodeAffinity}]", false),
        ("disabled: [{name: '*'}], enabled: [{name: PrioritySort}, {name: DefaultBinder}]", false),
        ("disabled: [{name: NodeDeclaredFeatures}]", true),
        ("enabled: [{name: NodeDeclaredFeatures}]", true),
    ] {
        let configuration = read(&format!("profiles: [{{plugins: {{multiPoint: {{{multi_point}}}}}}}]")).unwrap();
        let written = configuration.to_public_json().to_string();
        assert_eq!(written.contains("NodeDeclaredFeatures"), is_named, "{multi_point}");
        assert_eq!(Configuration::read(written.as_bytes()).unwrap().engine, configuration.engine, "{multi_point}");
    }
}

#[test]
fn settings_for_gang_scheduling_change_nothing() {
    let profile = with_plugins(
        "multiPoint: {enabled: [{name: GangScheduling}], disabled: [{name: PodGroupPodsCount}]}, placementGenerate: {},
         placementScore: {enabled: [{name: NodeResourcesFit}]}, podGroupPostFilter: {disabled: [{name: '*'}]}",
    );
    assert_eq!(profile, with_plugins(""));
}

#[test]
fn multi_point_replaces_in_place_and_appends_what_was_disabled() {
    let profile = with_plugins(
        "multiPoint: {enabled: [{name: NodeAffinity, weight: 7}, {name: TaintToleration}, {name: NodeResourcesFit, weight: 4}],
                      disabled: [{name: NodeAffinity}, {name: VolumeBinding}, {name: PodTopologySpread}]}",
    );
    let rest = [
        (InterPodAffinity, 2),
        (DynamicResources, 2),
        (NodeResourcesBalancedAllocation, 1),
        (ImageLocality, 1),
        (NodeAffinity, 7),
    ];
    assert_eq!(profile.score, [&[(TaintToleration, 1), (NodeResourcesFit, 4)], &rest[..]].concat());
}

#[test]
fn a_point_runs_its_overrides_then_what_it_inherits_then_its_additions() {
    let profile = with_plugins(
        "multiPoint: {disabled: [{name: '*'}], enabled: [{name: PrioritySort}, {name: DefaultBinder}, {name: NodeName},
                      {name: NodePorts}, {name: TaintToleration, weight: 3}, {name: NodeAffinity, weight: 2}]},
         filter: {enabled: [{name: NodeUnschedulable}, {name: NodeName}, {name: NodeAffinity}], disabled: [{name: NodeName}]},
         score: {enabled: [{name: NodeAffinity}, {name: ImageLocality, weight: 9}]},
         preEnqueue: {disabled: [{name: '*'}], enabled: [{name: SchedulingGates}]}",
    );
    assert_eq!(profile.filter, [NodeAffinity, NodePorts, TaintToleration, NodeUnschedulable, NodeName]);
    assert_eq!(profile.score, [(NodeAffinity, 1), (TaintToleration, 3), (ImageLocality, 9)]);
    assert_eq!((profile.pre_enqueue, profile.post_filter), (vec![SchedulingGates], vec![]));
    assert_eq!(with_plugins("preScore: {disabled: [{name: '*'}]}, score: {disabled: [{name: '*'}]}").score, []);
}

#[test]
fn a_wrong_setting_is_named_with_what_was_expected() {
    for (body, expected) in [
        ("profile: []", "profile: unknown field `profile`, expected one of"),
        ("\"a\\e[2J\": 1", "unknown field `a\u{fffd}[2J`"),
        ("parallelism: many", "parallelism: invalid type: string \"many\", expected a 32-bit whole number"),
        ("parallelism: 1.5", "parallelism: invalid type: floating point `1.5`"),
        ("profiles: [{schedulerName: 'packer '}]", "expected a name in ASCII without spaces, found \"packer \""),
        ("parallelism: 0", "parallelism: expected 1 or more, found 0"),
        ("parallelism: 1\nparallelism: 2", "line 4"),
        ("percentageOfNodesToScore: 101", "percentageOfNodesToScore: expected 0 to 100, found 101"),
        ("podInitialBackoffSeconds: 11", "podMaxBackoffSeconds: expected 11 or more, found 10"),
        ("clientConnection: {burst: -1}", "clientConnection.burst: invalid value: integer `-1`"),
        ("leaderElection: {leaseDuration: 15}", "leaderElection.leaseDuration: expected a duration with a unit"),
        ("profiles: [{schedulerName: a}, {}]", "profiles[1].schedulerName: expected a name"),
        ("profiles: [{schedulerName: a}, {schedulerName: a}]", "profiles[1].schedulerName: \"a\" appears twice"),
        ("extenders: [{urlPrefix: 'localhost:80'}]", "extenders[0].urlPrefix: expected an http:// or https:// URL"),
        ("extenders: [{urlPrefix: 'http://u:p@a'}]", "must not hold a user or password"),
        ("extenders: [{urlPrefix: 'http://a', prioritizeVerb: p}]", "extenders[0].weight: expected 1 or more"),
        ("extenders: [&a {urlPrefix: 'http://a', bindVerb: b}, *a]", "extenders[1].bindVerb: only one"),
        ("extenders: [{urlPrefix: 'http://a', managedResources: [{name: cpu}]}]", "expected an extended resource"),
        ("extenders: [{urlPrefix: 'https://a', tlsConfig: {caData: '-'}}]", "tlsConfig.caData: expected PEM"),
        ("extenders: [{urlPrefix: 'https://a', tlsConfig: {certData: AAAA}}]", "both a certificate and its key"),
    ] {
        assert_refused(read(body), expected);
    }
}

#[test]
fn plugins_that_cannot_run_as_asked_are_refused() {
    for (plugins, expected) in [
        (
            "multiPoint: {enabled: [{name: Coscheduling}]}",
            "enabled[0].name: the plugin \"Coscheduling\" is not built in",
        ),
        ("score: {enabled: [{name: NodePorts}]}", "NodePorts does not run at score, only at preFilter, filter"),
        ("filter: {enabled: [{name: NodeName}, {name: NodeName}]}", "enabled[1].name: \"NodeName\" appears twice"),
        ("filters: {}", "plugins: unknown variant `filters`"),
        ("multiPoint: {disabled: [{name: '*'}]}", "plugins.queueSort: expected PrioritySort, found no plugin"),
        ("bind: {disabled: [{name: DefaultBinder}]}", "plugins.bind: expected DefaultBinder"),
        ("preFilter: {disabled: [{name: NodePorts}]}", "NodePorts runs at filter, so it must run at preFilter too"),
        ("preScore: {disabled: [{name: '*'}]}", "TaintToleration runs at score, so it must run at preScore too"),
        ("preBind: {disabled: [{name: VolumeBinding}]}", "VolumeBinding runs at filter, so it must run at preBind"),
    ] {
        assert_refused(read(&format!("profiles: [{{plugins: {{{plugins}}}}}]")), expected);
    }
}

#[test]
fn wrong_plugin_arguments_are_refused() {
    let ratio = |shape| {
        format!("scoringStrategy: {{type: RequestedToCapacityRatio, requestedToCapacityRatio: {{shape: [{shape}]}}}}")
    };
    let listed = |constraints| format!("defaultingType: List, defaultConstraints: [{constraints}]");
    let prefers =
        |term| format!("addedAffinity: {{preferredDuringSchedulingIgnoredDuringExecution: [{{preference: {term}}}]}}");
    for (plugin, args, expected) in [
        ("Trimaran", "", "pluginConfig[0].name: the plugin \"Trimaran\" is not built in"),
        ("NodeResourcesFit", "kind: NodeAffinityArgs", "args.kind: expected NodeResourcesFitArgs"),
        ("NodeResourcesFit", "scoringStrategy: {typ: x}", "args.scoringStrategy.typ: unknown field"),
        ("NodeResourcesFit", "scoringStrategy: {}", "scoringStrategy.type: expected LeastAllocated, Most"),
        ("NodeResourcesFit", "ignoredResourceGroups: [a/b]", "ignoredResourceGroups[0]: expected a domain"),
        ("NodeResourcesFit", "ignoredResources: ['a b']", "ignoredResources[0]: expected a name"),
        ("NodeResourcesFit", &ratio(""), "shape: expected at least one point"),
        ("NodeResourcesFit", &ratio("{score: 11}"), "shape[0].score: expected 0 to 10"),
        ("NodeResourcesFit", &ratio("{utilization: 5}, {utilization: 5}"), "shape[1].utilization: expected more than"),
        ("NodeResourcesBalancedAllocation", "resources: [{name: cpu, weight: 2}]", "resources[0].weight: expected 1"),
        ("NodeResourcesBalancedAllocation", "resources: [{name: cpu}, {name: cpu}]", "\"cpu\" appears twice"),
        ("InterPodAffinity", "hardPodAffinityWeight: 101", "expected 0 to 100"),
        ("DefaultPreemption", "minCandidateNodesAbsolute: 0, minCandidateNodesPercentage: 0", "expected 1 to 100"),
        ("VolumeBinding", "bindTimeoutSeconds: -1", "expected 0 or more"),
        ("VolumeBinding", "shape: [{utilization: 101}]", "shape[0].utilization: expected 0 to 100"),
        ("DynamicResources", "bindingTimeout: 500ms", "bindingTimeout: expected 1s or more"),
        ("DynamicResources", "filterTimeout: -1s", "filterTimeout: \"-1s\" is not a duration"),
        ("PodTopologySpread", "defaultConstraints: [{}]", "defaultingType: expected List"),
        ("PodTopologySpread", &listed("{topologyKey: a, whenUnsatisfiable: DoNotSchedule}"), "maxSkew: expected 1"),
        (
            "PodTopologySpread",
            &listed("&c {maxSkew: 1, topologyKey: a, whenUnsatisfiable: DoNotSchedule}, *c"),
            "[1]: an earlier",
        ),
        (
            "PodTopologySpread",
            &listed("{topologyKey: a, whenUnsatisfiable: DoNotSchedule, labelSelector: {}}"),
            "must not be set",
        ),
        ("NodeAffinity", &prefers("{matchExpressions: [{key: a, operator: In}]}"), "values: expected at least one"),
        ("NodeAffinity", &prefers("{matchExpressions: [{key: a, operator: Like}]}"), "operator: expected In, NotIn"),
        ("NodeAffinity", &prefers("{matchFields: [{key: spec.x}]}"), "key: expected metadata.name"),
    ] {
        assert_refused(
            read(&format!("profiles: [{{pluginConfig: [{{name: {plugin}, args: {{{args}}}}}]}}]")),
            expected,
        );
    }
}

#[test]
fn leader_election_is_on_unless_the_file_turns_it_off() {
    assert!(read("").unwrap().election.leader_elect);
    assert!(!read("leaderElection: {leaderElect: false}").unwrap().election.leader_elect);
}

#[test]
fn an_extender_without_verbs_needs_no_address() {
    let configuration =
        read("extenders: [{managedResources: [{name: a.test/gpu, ignoredByScheduler: true}]}]").unwrap();
    assert_eq!(configuration.engine.profiles[0].fit.ignored_resources, [Text::from("a.test/gpu")]);
    assert_refused(read("extenders: [{filterVerb: filter}]"), "extenders[0].urlPrefix: expected an http://");
}

#[test]
fn the_public_form_holds_no_secret() {
    let mut configuration = read("").unwrap();
    let extender = r#"{"urlPrefix": "https://me:s3cret@host/a?token=s3cret", "tlsConfig": {"keyData": "s3cret"}}"#;
    configuration.document.extenders.push(serde_json::from_str(extender).unwrap());
    let public = configuration.to_public_json();
    assert_eq!(public["extenders"][0]["urlPrefix"], "https://REDACTED@host/a?REDACTED");
    assert!(!public.to_string().contains("s3cret"));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let (yaml, expected) = (format!("# Für alle\n---\n{HEADER}{RICH}"), read(RICH).unwrap().engine);
    let json = serde_json::to_string_pretty(&document::parse(yaml.as_bytes()).unwrap()).unwrap();
    for text in [
        format!("{yaml}---\n"),
        json.replace("  ", "\t").replace("40,", "40.0,"),
        format!("// The scheduler\n{}", json.replace("40,", "40, /* percent */ // of nodes")),
    ] {
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.into_bytes(), marked.into_bytes(), utf16] {
            assert_eq!(Configuration::read(&bytes[..]).unwrap().engine, expected);
        }
    }
}

#[test]
fn a_file_that_is_not_one_modest_configuration_is_refused() {
    let doubling = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect::<String>();
    for (text, expected) in [
        (String::new(), "expected one document, found 0"),
        (format!("{HEADER}---\n{HEADER}"), "expected one document, found 2"),
        ("- a".into(), "expected a mapping"),
        (
            "apiVersion: v1\nkind: Config\nusers: []".into(),
            "kind: expected KubeSchedulerConfiguration, found \"Config\"",
        ),
        (HEADER.replace("v1", "v1beta3"), "apiVersion: expected kubescheduler.config.k8s.io/v1, found"),
        (format!("{HEADER}profiles: [\n"), "line 3"),
        ("#".repeat(2 << 20), "limit of 1 MiB"),
        (format!("a: {}{}", "[".repeat(40), "]".repeat(40)), "limit"),
        (format!("a0: &a0 [x]\n{doubling}"), "limit"),
    ] {
        assert_refused(Configuration::read(text.as_bytes()), expected);
    }
}
