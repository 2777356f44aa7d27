//! The commands as a plugin of the real kubectl, and on the dumps that it writes.

use std::process::Command;

use serde_json::json;
use testbed::objects::{Edit, node, pod};
use testbed::{ControlPlane, Tool, paths};

use super::rig::finish;
use crate::support::BINARY;

scenarios! {
    the_plugin_follows_kubectls_habits_and_reads_its_dumps,
}

/// As the manual gives them.
const KINDS: &str = "all,nodes,ns,controllerrevisions,endpointslices,events,pdb,quota,limits,pc,runtimeclasses,pv,pvc,sc,\
                     csidrivers,csinodes,csistoragecapacities,volumeattachments";

async fn the_plugin_follows_kubectls_habits_and_reads_its_dumps(plane: &ControlPlane) {
    let (api, here) = (plane.api(), plane.sandbox().dir());
    let kubelet = json!({"status": {"nodeInfo": {"kubeletVersion": api.get("/version").await["gitVersion"]}}});
    api.create_all(paths::NODES, ["a", "b"].map(|name| node(name).with(kubelet.clone()))).await;
    api.create(&paths::pods("default"), pod("placed").on_node("a")).await;
    let gated = pod("web").spec(json!({"schedulingGates": [{"name": "example.test/wait"}]}));
    api.create(&paths::pods(api.create_namespace("shop").await), gated).await;
    std::os::unix::fs::symlink(BINARY, here.join("kubectl-sternpost")).unwrap();
    let kubeconfig = plane.sandbox().write("copy", std::fs::read(plane.kubeconfig()).unwrap());
    let kubectl = |line: &str| {
        let mut command = Command::new(Tool::Kubectl.path());
        finish(command.current_dir(here).env("PATH", here).env("HOME", here).env("KUBECONFIG", &kubeconfig), line)
    };

    let bare = kubectl("sternpost");
    assert!(bare.code == 2 && bare.err.contains("kubectl sternpost <COMMAND>"), "{}", bare.err);
    assert!(kubectl("sternpost explain po web").err.contains("there is one in shop"));
    for line in ["sternpost explain po web --context missing", "sternpost --context missing what-if"] {
        assert!(kubectl(line).err.contains("missing"), "{line}");
    }
    for flags in ["-n shop", "-nshop", "--kubeconfig copy --namespace=shop"] {
        assert_eq!(kubectl(&format!("sternpost {flags} explain po web")).code, 1, "{flags}");
    }
    assert_eq!(kubectl("config set-context --current --namespace=shop").code, 0);
    let live = kubectl("sternpost explain po web");
    assert!(live.code == 1 && live.out.contains("example.test/wait"), "{}{}", live.out, live.err);
    for format in ["yaml", "json"] {
        plane.sandbox().write("dump", kubectl(&format!("get {KINDS} -A -o {format}")).out);
        assert_eq!(kubectl("sternpost explain po web -n shop --cluster dump").out, live.out);
        plane.sandbox().write("info", kubectl(&format!("cluster-info dump -A -o {format}")).out);
        kubectl(&format!("cluster-info dump -A -o {format} --output-directory={format}"));
        for dump in ["info", format] {
            let done = kubectl(&format!("sternpost explain po web -n shop --cluster {dump}"));
            assert_eq!((&done.out, &*done.err), (&live.out, ""), "{dump} as {format}");
        }
    }
    plane.sandbox().write("info", kubectl("cluster-info dump").out);
    assert!(kubectl("sternpost explain po web -n shop --cluster info").err.contains("cluster-info dump -A"));
}
