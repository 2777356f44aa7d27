use model::OwnerRef;

use super::*;
use crate::fixtures::{blocking, config_maps, object, waiting, with_references};

fn graph(objects: impl IntoIterator<Item = Meta>) -> Graph {
    let (mut graph, resource) = (Graph::default(), config_maps());
    for object in objects {
        graph.insert(&resource, Arc::new(object));
    }
    graph
}

#[test]
fn a_vertex_is_four_words_and_shares_its_record() {
    assert_eq!(size_of::<Option<Vertex>>(), 32);
    let record = Arc::new(object("a", &[]));
    let mut graph = Graph::default();
    graph.insert(&config_maps(), record.clone());
    assert!(std::ptr::eq(graph.get(&"a".into()).unwrap().meta(), &*record));
}

#[test]
fn a_virtual_owner_lasts_as_long_as_its_dependents() {
    let owner = ObjectId::from("owner");
    let mut graph = graph([blocking(object("a", &["owner"])), object("b", &["owner"]), object("self", &["self"])]);
    assert!(graph.get(&owner).is_some_and(|vertex| vertex.resource().is_none() && vertex.is_blocked()));
    assert_eq!(graph.unverified(&owner).count(), 1);

    graph.insert(&config_maps(), Arc::new(object("owner", &[])));
    assert_eq!(graph.unverified(&owner).count(), 0);
    graph.remove(&owner);
    assert_eq!(graph.unverified(&owner).count(), 1);

    graph.remove(&"a".into());
    assert!(!graph.get(&owner).unwrap().is_blocked());
    graph.remove(&"b".into());
    graph.remove(&"self".into());
    assert_eq!((graph.vertices().count(), graph.by_uid.len(), graph.edges.len(), graph.claims.len()), (0, 0, 0, 0));
}

#[test]
fn a_wrong_place_for_a_living_owner_goes_with_the_dependent_that_gave_it() {
    let stray = Meta { namespace: "elsewhere".into(), ..object("stray", &["owner"]) };
    let place = Coordinates::claimed(&stray, &stray.owners[0]);
    let mut graph = graph([object("owner", &[]), stray]);
    graph.mark_absent(&"owner".into(), place.clone());
    assert!(graph.is_absent(&"owner".into(), place));
    graph.remove(&"stray".into());
    assert!(graph.claims.is_empty());
}

#[test]
fn an_update_that_changes_no_link_touches_nothing() {
    let mut graph = graph([object("a", &["owner"]), object("b", &["a"])]);
    assert_eq!(graph.insert(&config_maps(), Arc::new(object("a", &["owner"]))), []);
}

#[test]
fn dot_draws_linked_objects_in_order() {
    let graph = graph([object("lone", &[]), waiting(object("b", &["a"])), object("y", &["z"])]);
    let expected = concat!(
        "strict digraph full {\n",
        r#"  "a" [label="uid=a\nnamespace=ns\nConfigMap.v1./a\nvirtual", group="", version="v1", kind="ConfigMap", "#,
        r#"namespace="ns", name="a", uid="a", missing="false", beingDeleted="false", deletingDependents="false", "#,
        "virtual=\"true\"];\n",
        r#"  "b" [label="uid=b\nnamespace=ns\nConfigMap.v1./b\nbeingDeleted\ndeletingDependents", group="", "#,
        r#"version="v1", kind="ConfigMap", namespace="ns", name="b", uid="b", missing="false", beingDeleted="true", "#,
        "deletingDependents=\"true\", virtual=\"false\"];\n",
        "  \"b\" -> \"a\";\n",
        "}\n",
    );
    assert_eq!(graph.dot(&["a".into(), "nobody".into()]).to_string(), expected);

    let whole = graph.dot(&[]).to_string();
    assert!(whole.ends_with("  \"b\" -> \"a\";\n  \"y\" -> \"z\";\n}\n") && !whole.contains("lone"), "{whole}");
}

#[test]
fn names_in_dot_stay_text() {
    let odd = "x\"]; a -> b\n\\N&lt;\u{1b}\\";
    let dependent = with_references(object("a", &["b"]), |owner| OwnerRef { name: odd.into(), ..owner });
    let dot = graph([dependent]).dot(&[]).to_string();
    assert!(dot.contains(r#"name="x\"]; a -> b\n\\N&amp;lt;\\u{1b}\\", uid="b""#), "{dot}");
    assert_eq!(dot.lines().count(), 5);
}
