use std::{fs, os::unix::fs::symlink};

use base64::{Engine, prelude::BASE64_STANDARD};
use clap::{Args, FromArgMatches};
use http::header::AUTHORIZATION;
use serde_json::{Value, json};
use tls::Trust;

use super::*;

/// A directory with a CA and a client certificate, and an environment that knows of nothing outside it.
pub(crate) struct Home {
    dir: tempfile::TempDir,
    environment: Environment,
}

impl Home {
    pub(crate) fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let (home, service_account) = (Some(dir.path().into()), dir.path().join("serviceaccount"));
        let home = Self { environment: Environment { home, service_account, ..Environment::default() }, dir };
        home.certify("ca");
        home.certify("user");
        home
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // A new inode shows the change however coarse the clock is.
        fs::write(self.path("new"), contents).unwrap();
        fs::rename(self.path("new"), &path).unwrap();
        path
    }

    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub(crate) fn certify(&self, name: &str) {
        let issued = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
        self.write(&format!("{name}.crt"), issued.cert.pem());
        self.write(&format!("{name}.key"), issued.signing_key.serialize_pem());
    }

    /// Replaces the token in the way that the kubelet does, by turning a link.
    pub(crate) fn project_token(&self, version: &str, token: Option<&str>) {
        let path = |name: &str| self.environment.service_account.join(name);
        self.write(&format!("serviceaccount/{version}/ca.crt"), self.read("ca.crt"));
        token.iter().for_each(|token| fs::write(path(version).join("token"), token).unwrap());
        symlink(version, path("..new")).unwrap();
        fs::rename(path("..new"), path("..data")).unwrap();
    }

    pub(crate) fn in_a_pod(mut self, token: &str) -> Self {
        self.project_token("..first", Some(token));
        for name in ["token", "ca.crt"] {
            symlink(format!("..data/{name}"), self.environment.service_account.join(name)).unwrap();
        }
        self.write("serviceaccount/namespace", "pods-own\n");
        (self.environment.service_host, self.environment.service_port) = ("fd00::1".into(), "443".into());
        self
    }

    pub(crate) fn controller(&self, kubeconfig: Option<&str>, master: Option<&str>) -> Result<Config> {
        Config::load_in(self.environment.clone(), kubeconfig.map(|name| self.path(name)).as_deref(), master)
    }

    /// `~` in a flag is the directory.
    fn command(&self, line: &str) -> Result<Config> {
        let line = line.replace('~', self.dir.path().to_str().unwrap());
        let command = ConnectionFlags::augment_args(clap::Command::default().no_binary_name(true));
        let flags = ConnectionFlags::from_arg_matches(&command.get_matches_from(line.split_whitespace())).unwrap();
        assert!(!format!("{flags:?}").contains("s3cret"));
        Config::for_command_in(self.environment.clone(), &flags)
    }

    pub(crate) fn with(&self, cluster: Value, user: Value) -> Result<Config> {
        self.write("config", kubeconfig(cluster, user).to_string());
        self.controller(Some("config"), None)
    }
}

fn kubeconfig(mut cluster: Value, user: Value) -> Value {
    for (key, default) in [("server", "https://server.test"), ("certificate-authority", "ca.crt")] {
        cluster.as_object_mut().unwrap().entry(key).or_insert(default.into());
    }
    json!({
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
    })
}

pub(crate) fn exec(command: &str) -> Value {
    json!({"apiVersion": "client.authentication.k8s.io/v1", "command": command, "interactiveMode": "Never"})
}

/// All that the server would learn of who we are.
fn login(config: &Config) -> String {
    let login = &config.settings.login;
    let headers = login.headers.iter().map(|(name, value)| {
        assert_eq!(value.is_sensitive(), name == AUTHORIZATION);
        let value = String::from_utf8_lossy(value.as_bytes());
        if name == AUTHORIZATION { value.into() } else { format!("{name}={value}") }
    });
    let mut parts: Vec<_> = headers.collect();
    parts.extend(login.certificate.iter().map(|_| "certificate".into()));
    parts.extend(login.plugin.iter().map(|_| "plugin".into()));
    parts.sort();
    parts.join(", ")
}

#[track_caller]
fn assert_refused(outcome: Result<Config>, cause: &str) {
    let message = format!("{:#}", outcome.unwrap_err());
    assert!(message.contains(cause) && !message.contains("s3cret"), "{message}");
}

#[test]
fn the_first_file_to_say_something_decides_it() {
    let mut home = Home::new();
    let first =
        json!({"current-context": "", "clusters": null, "users": [{"name": "u", "user": {"tokenFile": "../token"}}]});
    let mut second = kubeconfig(json!({}), json!({"token": "second", "as": "nobody"}));
    second["contexts"][0]["context"]["namespace"] = "team".into();
    second["users"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "unused", "user": {"exec": {}, "client-key-data": "!"}}));
    let third = json!({"current-context": "other", "clusters": [{"name": "c", "cluster": {"server": "third"}}]});
    home.write("a/token", "first\n");
    let files = [
        ("a/b/first", first.to_string()),
        ("empty", String::new()),
        ("second", second.to_string()),
        ("third", third.to_string()),
    ];
    let mut list = vec![home.path("missing"), PathBuf::new()];
    list.extend(files.map(|(name, text)| home.write(name, text)));
    home.environment.kubeconfigs = Some(list);

    let config = home.command("").unwrap();
    assert_eq!((&*config.server(), config.namespace()), ("https://server.test:443", "team"));
    assert_eq!(login(&config), "Bearer first");
    assert_eq!(login(&home.command("--kubeconfig ~/second").unwrap()), "Bearer second, impersonate-user=nobody");
    assert_refused(home.command("--kubeconfig ~/missing"), "missing: No such file");
    assert_refused(home.command("--user unused"), r#"user "unused": client-key-data is not base64"#);
    assert_refused(home.command("--user=other"), r#"no user named "other""#);
    assert_refused(home.command("--context=other"), r#"no context named "other""#);
    home.write("third", "users: [s3cret");
    assert_refused(home.command(""), "third: invalid YAML at line");
}

#[test]
fn a_file_may_be_in_any_encoding_that_kubectl_reads() {
    let home = Home::new();
    let wrapped = BASE64_STANDARD.encode(home.read("ca.crt")).into_bytes();
    let wrapped: Vec<_> = wrapped.chunks(76).map(|line| String::from_utf8_lossy(line)).collect();
    let yaml = format!(
        "current-context: ''
contexts: [{{name: 1, context: {{cluster: c, user: ü, namespace: }}}}]
defaults: &defaults {{server: 'https://server.test', insecure-skip-tls-verify: no}}
clusters:
- name: c
  cluster:
    <<: *defaults
    certificate-authority-data: |
      {}
users:
- name: ü
  user:
    token: old
    token: |
      nan
current-context: '1'
---
[",
        wrapped.join("\n      ")
    );
    let marked = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect::<Vec<_>>();
    let json = format!("\u{feff}{:#}", kubeconfig(json!({}), json!({"token": "nan"}))).replace("  ", "\t");
    let trust = Trust::new(Some(home.read("ca.crt").as_bytes()), false).unwrap();
    let unquoted = yaml.replace("|\n      nan", "nan");
    for bytes in [
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        marked.clone().into(),
        yaml.into(),
        unquoted.into(),
        json.into(),
    ] {
        home.write("config", bytes);
        let config = home.controller(Some("config"), None).unwrap();
        assert_eq!((&*login(&config), config.namespace(), &config.settings.trust), ("Bearer nan", "default", &trust));
    }
}

#[test]
fn of_several_credentials_those_count_that_client_go_sends() {
    let home = Home::new();
    home.write("token", "file\n");
    let plugin = exec("login");
    let oidc = json!({"name": "oidc", "config": {"id-token": "id"}});
    let empty = json!({
        "token": "", "tokenFile": "", "username": "", "password": "", "as": "", "as-groups": [], "auth-provider": null,
        "client-certificate": "", "client-certificate-data": "", "client-key": "", "client-key-data": "", "exec": plugin,
    });
    let impersonating = json!({"as": "é", "as-uid": "1", "as-groups": ["a", "b"], "as-user-extra": {"x.io/%": ["y"]}});
    for (user, expected) in [
        (empty, "plugin"),
        (json!({"token": "inline", "tokenFile": "token", "exec": plugin}), "Bearer file"),
        (json!({"token": "inline", "tokenFile": "missing"}), "Bearer inline"),
        (json!({"username": "a", "password": "b", "exec": plugin}), "Basic YTpi"),
        (json!({"client-certificate": "user.crt", "client-key": "user.key", "exec": plugin}), "certificate"),
        (json!({"client-certificate": "user.crt", "client-key": "user.key", "token": "t"}), "Bearer t, certificate"),
        (json!({"client-key": "missing"}), ""),
        (json!({"auth-provider": oidc}), "Bearer id"),
        (json!({"auth-provider": oidc, "token": "t"}), "Bearer t"),
        (
            impersonating,
            "impersonate-extra-x.io%2f%25=y, impersonate-group=a, impersonate-group=b, impersonate-uid=1, impersonate-user=é",
        ),
    ] {
        assert_eq!(login(&home.with(json!({}), user.clone()).unwrap()), expected, "{user}");
    }
    for (cluster, user, cause) in [
        (json!({"insecure-skip-tls-verify": true}), json!({}), "cannot be combined with skipping verification"),
        (json!({"certificate-authority": "user.key"}), json!({}), "found no PEM certificate"),
        (json!({"server": "https://me:s3cret@server.test:99999"}), json!({}), "port is not valid"),
        (json!({"proxy-url": "ftp://me:s3cret@proxy.test"}), json!({}), "proxy-url: it must start with"),
        (json!({}), json!({"token": "s3cret", "username": "a"}), "both a token and a username"),
        (json!({}), json!({"token": "s3cret\nmore"}), "control character"),
        (json!({}), json!({"token": ["s3cret"]}), "token must be a string"),
        (json!({}), json!("s3cret"), "user must be a mapping"),
        (json!({}), json!({"as-groups": ["a"]}), "needs a user to impersonate"),
        (json!({}), json!({"client-certificate": "user.crt"}), "has no client-key"),
        (json!({}), json!({"client-certificate": "user.crt", "client-key": "ca.key"}), "does not belong"),
        (json!({}), json!({"auth-provider": {"name": "gcp"}}), "use an exec plugin"),
    ] {
        assert_refused(home.with(cluster, user), cause);
    }
}

#[test]
fn plain_http_gets_no_credential() {
    let home = Home::new();
    let certified = json!({"token": "t", "client-certificate": "user.crt", "client-key": "user.key"});
    for user in [certified, json!({"exec": exec("login")}), json!({"username": "a"}), json!({"tokenFile": "missing"})] {
        for server in ["HTTP://me:pw@Server.test", "server.test:80"] {
            let config = home.with(json!({"server": server}), user.clone()).unwrap();
            assert_eq!((&*config.server(), &*login(&config)), ("http://server.test:80", ""));
            assert!(!config.settings.server.uri.to_string().contains("pw"));
        }
        home.write("config", kubeconfig(json!({}), user).to_string());
        assert_eq!(login(&home.controller(Some("config"), Some("http://other.test")).unwrap()), "");
        assert_eq!(
            login(&home.command("--kubeconfig ~/config -s other.test --token t --as a").unwrap()),
            "impersonate-user=a"
        );
    }
}

#[test]
fn flags_replace_fields() {
    let home = Home::new();
    let cluster = json!({"certificate-authority": "../ca.crt", "tls-server-name": "name.test"});
    let mut file = kubeconfig(cluster, json!({"tokenFile": "../token", "as": "a", "as-groups": ["g"]}));
    file["users"].as_array_mut().unwrap().push(json!({"name": "other", "user": {"token": "other"}}));
    home.write(".kube/config", file.to_string());
    home.write("token", "file");
    for (line, expected) in [
        ("--token= --user= --context= --kubeconfig=", "Bearer file, impersonate-group=g, impersonate-user=a"),
        ("--token -s3cret --as b", "Bearer -s3cret, impersonate-group=g, impersonate-user=b"),
        (
            "--user other --as b --as-group x,y --as-uid 1",
            "Bearer other, impersonate-group=x,y, impersonate-uid=1, impersonate-user=b",
        ),
        ("--user other --client-certificate ~/user.crt --client-key ~/user.key", "Bearer other, certificate"),
    ] {
        let config = home.command(line).unwrap();
        assert!(config.settings.server_name.is_some() && !format!("{config:?}").contains("s3cret"));
        assert_eq!(login(&config), expected);
    }
    let config = home.command("-s https://other.test:6443//a/?b#c --insecure-skip-tls-verify").unwrap();
    assert_eq!(config.server(), "https://other.test:6443/a");
    assert_eq!((config.settings.server_name, config.settings.trust), (None, Trust::Anyone));

    fs::remove_file(home.path(".kube/config")).unwrap();
    assert_refused(home.command(""), "no --kubeconfig was given");
    assert_eq!(
        login(&home.command("-s https://other.test --token t --certificate-authority ~/ca.crt").unwrap()),
        "Bearer t"
    );
}

#[test]
fn controllers_use_only_a_cluster_that_was_named_and_commands_look_as_kubectl_does() {
    let mut home = Home::new();
    let file = kubeconfig(json!({"certificate-authority": "../ca.crt"}), json!({"token": "kubectl"}));
    home.environment.kubeconfigs = Some(vec![home.write(".kube/config", file.to_string())]);
    assert_refused(home.controller(None, None), "no --kubeconfig was given");
    assert_eq!(login(&home.controller(None, Some("http://other.test")).unwrap()), "");

    let home = home.in_a_pod("pod");
    let config = home.controller(None, None).unwrap();
    assert_eq!((&*config.server(), &*login(&config)), ("https://[fd00::1]:443", "Bearer pod"));
    assert_eq!(login(&home.command("").unwrap()), "Bearer kubectl");

    home.write(".kube/config", "");
    assert_refused(home.controller(Some(".kube/config"), None), "current-context is not set");
    let config = home.command("--as a").unwrap();
    assert_eq!((config.namespace(), &*login(&config)), ("pods-own", "Bearer pod, impersonate-user=a"));
    home.write(".kube/config", "{current-context: c, contexts: [{name: c, context: {namespace: team}}]}");
    assert_eq!(home.command("").unwrap().namespace(), "team");
    home.write(".kube/config", "{current-context: c, contexts: [{name: c, context: {cluster: gone}}]}");
    assert_refused(home.command(""), r#"no cluster named "gone""#);
}

#[test]
fn a_reload_keeps_the_server_and_a_commands_context() {
    let home = Home::new();
    let mut file = kubeconfig(json!({}), json!({"tokenFile": "token"}));
    file["contexts"].as_array_mut().unwrap().push(json!({"name": "other", "context": {"cluster": "c"}}));
    home.write("token", "first");
    home.write("config", file.to_string());
    let mut config = home.command("--kubeconfig ~/config").unwrap();
    assert!(!config.files_changed());

    file["current-context"] = "other".into();
    let elsewhere = kubeconfig(json!({"server": "https://other.test"}), json!({"token": "for-the-other"}));
    for (text, token) in [(file.to_string(), "second"), (elsewhere.to_string(), "third"), ("[".into(), "fourth")] {
        home.write("config", text);
        home.write("token", token);
        assert!(config.files_changed() && !config.files_changed());
        config.reload();
        assert_eq!((&*config.server(), login(&config)), ("https://server.test:443", format!("Bearer {token}")));
    }
}

#[test]
fn a_pipe_is_read_once() {
    use std::{io::Write, os::fd::AsRawFd};

    let (home, (reader, mut writer)) = (Home::new(), std::io::pipe().unwrap());
    let file = kubeconfig(json!({"certificate-authority": home.path("ca.crt")}), json!({"token": "t"}));
    writer.write_all(file.to_string().as_bytes()).unwrap();
    drop(writer);
    let mut config = home.command(&format!("--kubeconfig /dev/fd/{}", reader.as_raw_fd())).unwrap();
    assert_eq!(config.source.entries(&mut config.files).unwrap().user.token, "t");
}

#[test]
fn proxy_variables_mean_what_they_do_in_go() {
    let mut home = Home::new();
    (home.environment.https_proxy, home.environment.http_proxy) =
        ("secure.test:3128".into(), "socks5://plain.test".into());
    let (secure, plain) = (Some("http://secure.test:3128/"), Some("socks5://plain.test:1080/"));
    for (server, no_proxy, expected) in [
        ("https://a.test", "", secure),
        ("http://a.test", ",", plain),
        ("https://localhost", "", None),
        ("https://127.0.0.2", "", None),
        ("https://[::1]:6443", "", None),
        ("https://a.test", "b.test, *", None),
        ("https://api.A.test", " a.TEST ", None),
        ("https://ba.test", "a.test", secure),
        ("https://a.test", ".a.test,*.a.test", secure),
        ("https://api.a.test", "*.a.test", None),
        ("https://a.test", "a.test:443", None),
        ("https://a.test:6443", "a.test:443", secure),
        ("https://192.0.2.7", "192.0.2.1/24", None),
        ("https://192.0.2.7", "198.51.100.0/24,2.7,192.0.2.7:1", secure),
        ("https://192.0.2.7", "192.0.2.7", None),
        ("https://[2001:db8::1]", "2001:db8:0::1", None),
        ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", None),
    ] {
        home.environment.no_proxy = no_proxy.into();
        let proxy = |own: &str| {
            let config = home.with(json!({"server": server, "proxy-url": own}), json!({})).unwrap();
            config.settings.proxy.map(|proxy| proxy.origin.to_string())
        };
        assert_eq!(proxy("").as_deref(), expected, "{server} with {no_proxy:?}");
        assert_eq!(proxy("http://own.test").unwrap(), "http://own.test:80/");
    }
}

#[tokio::test]
async fn no_kubeconfig_causes_a_panic_or_shows_a_secret() {
    let (home, mut random) = (Home::new(), fastrand::Rng::with_seed(13));
    let [certificate, key] = ["user.crt", "user.key"].map(|name| BASE64_STANDARD.encode(home.read(name)));
    let cluster = json!({
        "server": "https://server.test:6443/prefix", "proxy-url": "https://me:s3cret@proxy.test", "tls-server-name": "a",
        "extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {}}],
    });
    let user = json!({
        "token": "s3cret", "client-certificate-data": certificate, "client-key-data": key, "as": "a", "as-groups": ["g"],
        "as-user-extra": {"k": ["v"]}, "auth-provider": {"name": "oidc", "config": {"id-token": "s3cret"}},
    });
    let whole = kubeconfig(cluster, user);
    let odd = [
        "\0", "\n", " ", "\u{feff}", "é", "\u{7f}", "%", "@", ":", "[", "]", "://", "*", "&", "!", "{", "\"", "'",
        "\\", "=",
    ];
    let mut accepted = 0;
    for _ in 0..1500 {
        let mut file = whole.clone();
        let mut field = &mut file;
        while random.u8(..12) > 0 && (field.is_object() || field.is_array()) && *field != json!({}) {
            let children: Vec<_> = match field {
                Value::Array(items) => items.iter_mut().collect(),
                other => other.as_object_mut().unwrap().values_mut().collect(),
            };
            field = random.choice(children).unwrap();
        }
        let mut text = field.as_str().unwrap_or_default().to_owned();
        text.insert_str(random.usize(..=text.len()), random.choice(odd).unwrap());
        *field = match random.u8(..12) {
            0 => Value::Null,
            1 => json!([field]),
            2 => json!({"k".repeat(70_000): field}),
            3 => json!(-1e99),
            _ => text.into(),
        };
        let mut bytes = file.to_string().into_bytes();
        if random.u8(..3) == 0 {
            let at = random.usize(..bytes.len());
            bytes.splice(at..(at + random.usize(..3)).min(bytes.len()), random.choice(odd).unwrap().bytes());
        }
        home.write("config", &bytes);
        let client = async { crate::Client::new(&home.controller(Some("config"), None)?, None).await };
        let outcome = client.await;
        accepted += usize::from(outcome.is_ok());
        let shown = outcome.map_or_else(|error| format!("{error:#}"), |client| format!("{client:?}"));
        assert!(!shown.contains("s3cret") && !shown.contains(&key[40..80]), "{shown}");
    }
    assert!((150..1350).contains(&accepted), "{accepted} were accepted");
}
