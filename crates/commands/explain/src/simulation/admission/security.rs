//! The PodSecurity plugin, at the latest version of the Pod Security Standards.

use serde_json::Value;

use crate::json::{containers, entries, items, text};

const CAPABILITIES: &str =
    "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE SETFCAP SETGID SETPCAP SETUID SYS_CHROOT";
const SELINUX_TYPES: &str = " container_t container_init_t container_kvm_t container_engine_t";
const SYSCTLS: &str = "kernel.shm_rmid_forced net.ipv4.ip_local_port_range net.ipv4.ip_local_reserved_ports \
    net.ipv4.ip_unprivileged_port_start net.ipv4.ping_group_range net.ipv4.tcp_fin_timeout net.ipv4.tcp_keepalive_intvl \
    net.ipv4.tcp_keepalive_probes net.ipv4.tcp_keepalive_time net.ipv4.tcp_rmem net.ipv4.tcp_syncookies net.ipv4.tcp_wmem";
const HANDLERS: [&str; 5] =
    ["/livenessProbe", "/readinessProbe", "/startupProbe", "/lifecycle/postStart", "/lifecycle/preStop"];
/// With the one other field of a volume.
const VOLUME_TYPES: &str =
    "name configMap csi downwardAPI emptyDir ephemeral image persistentVolumeClaim projected secret";

/// Whether a rule is broken, and its name.
type Checks = Vec<(bool, &'static str)>;

pub(super) fn check(pod: &Value, namespace: &Value) -> Result<(), String> {
    let (level, spec) = (text(&namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"]), &pod["spec"]);
    let checks = match level {
        "baseline" => baseline(spec),
        "restricted" => [baseline(spec), restricted(spec)].concat(),
        _ => return Ok(()),
    };
    let broken: Vec<_> = checks.into_iter().filter_map(|(is_broken, rule)| is_broken.then_some(rule)).collect();
    if broken.is_empty() {
        return Ok(());
    }
    Err(format!("violates PodSecurity {level:?}, unless the server exempts it: {}", broken.join(", ")))
}

fn is_among(value: &Value, allowed: &str) -> bool {
    allowed.split(' ').any(|known| known == text(value))
}

/// The security contexts of the pod and of each container.
fn contexts(spec: &Value) -> impl Iterator<Item = &Value> {
    containers(spec).chain([spec]).map(|holder| &holder["securityContext"])
}

fn baseline(spec: &Value) -> Checks {
    let any = |is_broken: &dyn Fn(&Value) -> bool| contexts(spec).any(is_broken);
    let mut ports = containers(spec).flat_map(|container| items(&container["ports"]));
    let is_custom = |options: &Value| {
        !is_among(&options["type"], SELINUX_TYPES) || ["user", "role"].iter().any(|it| !text(&options[it]).is_empty())
    };
    let mut handlers = containers(spec).flat_map(|container| HANDLERS.iter().filter_map(|it| container.pointer(it)));
    vec![
        (["hostNetwork", "hostPID", "hostIPC"].iter().any(|field| spec[field] == true), "host namespaces"),
        (any(&|it| it["privileged"] == true), "privileged"),
        (any(&|it| it["windowsOptions"]["hostProcess"] == true), "hostProcess"),
        (
            any(&|it| items(&it["capabilities"]["add"]).iter().any(|added| !is_among(added, CAPABILITIES))),
            "non-default capabilities",
        ),
        (items(&spec["volumes"]).iter().any(|volume| volume["hostPath"].is_object()), "hostPath volumes"),
        (ports.any(|port| port["hostPort"].as_i64().is_some_and(|port| port != 0)), "hostPort"),
        (
            handlers.any(|it| ["httpGet", "tcpSocket"].iter().any(|how| !text(&it[how]["host"]).is_empty())),
            "probe or lifecycle host",
        ),
        (any(&|it| it["appArmorProfile"]["type"] == "Unconfined"), "forbidden AppArmor profile"),
        (any(&|it| is_custom(&it["seLinuxOptions"])), "seLinuxOptions"),
        (any(&|it| it["procMount"] == "Unmasked") && spec["hostUsers"] != false, "procMount"),
        (any(&|it| it["seccompProfile"]["type"] == "Unconfined"), "seccompProfile"),
        (any(&|it| items(&it["sysctls"]).iter().any(|it| !is_among(&it["name"], SYSCTLS))), "forbidden sysctls"),
    ]
}

fn restricted(spec: &Value) -> Checks {
    let any = |is_broken: &dyn Fn(&Value) -> bool| containers(spec).any(|it| is_broken(&it["securityContext"]));
    let (of_pod, is_linux) = (&spec["securityContext"], spec["os"]["name"] != "windows");
    let inherited = |own: &Value, field: &str| own.get(field).unwrap_or(&of_pod[field]).clone();
    let mut sources = items(&spec["volumes"]).iter().flat_map(entries);
    let has_unrestricted_capabilities = |it: &Value| {
        let capabilities = &it["capabilities"];
        !items(&capabilities["drop"]).iter().any(|dropped| dropped == "ALL")
            || items(&capabilities["add"]).iter().any(|added| added != "NET_BIND_SERVICE")
    };
    let shares_users = spec["hostUsers"] != false;
    vec![
        (sources.any(|(source, _)| !is_among(&source.as_str().into(), VOLUME_TYPES)), "restricted volume types"),
        (is_linux && any(&|it| it["allowPrivilegeEscalation"] != false), "allowPrivilegeEscalation != false"),
        (is_linux && any(&has_unrestricted_capabilities), "unrestricted capabilities"),
        (shares_users && any(&|it| inherited(it, "runAsNonRoot") != true), "runAsNonRoot != true"),
        (shares_users && contexts(spec).any(|it| it["runAsUser"] == 0), "runAsUser=0"),
        (is_linux && any(&|it| inherited(it, "seccompProfile").is_null()), "seccompProfile"),
    ]
}
